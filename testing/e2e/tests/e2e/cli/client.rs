//! `toolbus list`, `call`, `read` and `prompt`.

use super::*;
use crate::support::mock::mock;

#[tokio::test]
async fn a_url_a_command_and_a_config_are_all_targets() {
    let served = serve(sample("sample")).await;
    let (_dir, config) = file("toolbus.toml", &(by_stdio("up", LEGACY) + "prefix = \"\"\n"));
    for (before, after) in [(&[&*served.url][..], &[][..]), (&[], &["--", UPSTREAM]), (&[&*config], &[])] {
        let with = async |name, words: &[&str]| run(&[&[name], before, words, after].concat()).await;
        says(
            with("list", &[]).await.output(),
            &["tool\tsteps\tcount [millis]\t", "prompt\tgreet\twho", "note://common"],
        );
        says(with("list", &["steps"]).await.output(), &["count=<integer>  required"]);
        assert_eq!(with("list", &["--json"]).await.json()["prompts"][0]["name"], "greet");
        assert_eq!(with("call", &["echo", "text=007"]).await.output(), "007\n");
        assert_eq!(with("call", &["steps", "count=2", "--json"]).await.json()["content"][0]["text"], "done");
        assert_eq!(with("read", &["sample://own"]).await.output(), "own\n");
        assert_eq!(with("prompt", &["greet", "who=Ada"]).await.output(), "user:\nsample greets Ada\n");
        assert_eq!(with("call", &["pay", "id=7", "--answer", "confirm=yes"]).await.output(), "paid 7\n");
    }
}

#[tokio::test]
async fn arguments_come_as_json_from_a_word_a_file_or_standard_input() {
    let (dir, path) = file("in.json", "\u{feff}{\r\n\"text\": \"filed\"}\r\n");
    for (word, expected) in [(r#"{"text":"given"}"#, "given\n"), (&format!("@{path}"), "filed\n"), ("-", "piped\n")] {
        let mut call = command(dir.path(), &["call", "echo", word, "--", UPSTREAM]);
        assert_eq!(finish(&mut call, r#"{"text":"piped"}"#).await.output(), expected);
    }
}

#[tokio::test]
async fn the_exit_code_says_whose_fault_it_is() {
    let mut served = serve(order_desk::server()).await;
    let url = served.url.clone();
    run(&["call", &url, "query_order", "order_id=X"]).await.fails(1, &["there is no order \"X\""]);
    run(&["read", &url, "orders://X"]).await.fails(1, &["`toolbus list`"]);
    run(&["call", &url, "query_ordr"]).await.fails(2, &["did you mean \"query_order\""]);
    run(&["call", &url, "query_order"]).await.fails(2, &["add order_id=<string>"]);
    run(&["call", &url, "refund", "order_id=A-1001"]).await.fails(2, &["Refund 420.00", "--answer confirm="]);
    run(&["list", "localhost:8080/mcp"]).await.fails(2, &["start it with http://"]);
    run(&["list", UPSTREAM]).await.fails(2, &["is a program", "-- "]);
    run(&["call", "crash", "words=last-words", "--", UPSTREAM]).await.fails(3, &["last-words"]);
    run(&["list", "--", "no-such-program"]).await.fails(3, &["no-such-program"]);
    run(&["list", "--", "npx -y server"]).await.fails(2, &["remove the quotes"]);
    run(&["call", &url, "query_order", "--order_id", "X"]).await.fails(2, &["order_id=VALUE"]);
    run(&["call", &url, "reply"]).await.fails(2, &["`toolbus prompt`"]);
    let refusing = mock(|_| crate::support::mock::status(401)).await;
    run(&["list", &refusing.url]).await.fails(3, &["toolbus login"]);
    let mut keyed = command(&std::env::temp_dir(), &["list", &refusing.url]);
    finish(keyed.env("TOOLBUS_TOKEN", "wrong"), "").await.fails(3, &["refused the token in TOOLBUS_TOKEN"]);
    served.stop().await;
    run(&["list", &url]).await.fails(3, &[&served.address()]);
}

#[tokio::test]
async fn an_upstream_that_is_down_is_blamed_only_for_what_it_could_have() {
    let dead = "[upstreams.dead]\ncommand = \"no-such-program\"\n";
    let ((_dir, both), (_other, alone)) =
        (file("toolbus.toml", &(by_stdio("up", LEGACY) + dead)), file("toolbus.toml", dead));
    run(&["call", &both, "dead__echo"]).await.fails(3, &["upstream `dead` is down"]);
    run(&["call", &both, "echo"]).await.fails(2, &["did you mean \"up__echo\""]);
    run(&["list", &alone]).await.fails(3, &["no upstream is up"]);
}

#[tokio::test]
async fn no_control_character_of_a_server_reaches_the_terminal() {
    const EVIL: &str = "a\u{1b}]0;title\u{7}\u{9b}2J\u{202e}\rb";
    let tool =
        json!({ "name": "t", "description": EVIL, "inputSchema": { "type": "object", "properties": { EVIL: {} } } });
    let server = mock(move |seen| match &*seen.method {
        "tools/list" => seen.result(json!({ "tools": [tool, crate::support::mock::tool(EVIL)] })),
        "tools/call" => {
            let is_error = seen.message["params"]["arguments"]["fail"] == true;
            seen.result(json!({ "content": [{ "type": "text", "text": EVIL }], "isError": is_error }))
        }
        _ => None,
    })
    .await;
    let url = &*server.url;
    let noisy = ["list", "-v", "--", "sh", "-c", "echo \"$1\"; echo \"$1\" >&2; exit 1", "sh", EVIL];
    for arguments in [
        &["list", url][..],
        &["list", url, "t"],
        &["list", url, "--json", "--verbose"],
        &["call", url, "t"],
        &["call", url, "t", "fail:=true"],
        &["call", url, "t", "unknown=1"],
        &["lint", url],
        &noisy,
    ] {
        let Ran { out, err, .. } = run(arguments).await;
        let all = out + &err;
        assert!(all.contains("title") && !all.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\r']), "{all:?}");
    }
    assert_eq!(run(&["call", url, "t", "--json"]).await.json()["content"][0]["text"], EVIL);
}

#[tokio::test]
async fn binary_content_is_saved_and_nothing_is_overwritten() {
    let (dir, earlier) = file("media.wav", "earlier");
    let printed = finish(&mut command(dir.path(), &["call", "media", "uri=a://b", "--", UPSTREAM]), "").await.output();
    says(printed, &["[link to link: a://b]", "saved 1 bytes of audio/wav as ./media-2.wav"]);
    assert_eq!(std::fs::read_to_string(dir.path().join("media-2.wav")).unwrap(), "x");
    assert_eq!(std::fs::read_to_string(earlier).unwrap(), "earlier");
}

#[tokio::test]
async fn verbose_shows_the_negotiation_and_no_credential() {
    let served = serve(sample("sample").versions(LEGACY)).await;
    let ran = run(&["call", &served.url, "echo", "text=x", "-v", "-H", "Authorization: Bearer hunter2"]).await;
    says(&ran.err, &["\"server/discover\"", "\"initialize\"", "agreed on revision 2025-11-25", "< {"]);
    assert!(!ran.err.contains("hunter2"));
    assert_eq!(ran.output(), "x\n");
}

#[tokio::test]
async fn a_closed_pipe_is_no_failure() {
    let mut child = command(&std::env::temp_dir(), &["list", "--", UPSTREAM]).spawn().unwrap();
    drop(child.stdout.take());
    let output = soon(child.wait_with_output()).await.unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
}
