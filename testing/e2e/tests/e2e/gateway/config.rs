//! Reading `toolbus.toml` and lists of servers.

use toolbus_gateway::{Config, Gateway};

use crate::support::*;

fn fault(name: &str, text: &str) -> String {
    Config::parse(text, name, |_| None).err().unwrap_or_else(|| panic!("{text} is accepted")).to_string()
}

#[test]
fn a_fault_shows_the_file_the_line_and_the_fix() {
    for (text, place, fix) in [
        ("lisen = \"x\"", "1:1", "did you mean `listen`?"),
        ("\nlisten = 8080", "2:10", "such as \"127.0.0.1:8080\""),
        ("[upstreams.a]\ncomand = \"x\"", "2:1", "`upstreams.a.comand` is not a setting; did you mean `command`?"),
        ("[upstreams.a]\ntimeout = \"1s\"", "1:1", "needs `command`"),
        ("[upstreams.a]\ncommand = \"x\"\nurl = \"http://h\"", "3:7", "keep one"),
        ("[upstreams.a]\ncommand = \"x\"\nargs = \"-y\"", "3:8", "must be a list"),
        ("[upstreams.a]\ncommand = \"x\"\nheaders = {}", "3:11", "goes with `url`"),
        ("[upstreams.a]\ncommand = \"x\"\ntimeout = 30", "3:11", "such as \"30s\""),
        ("[upstreams.a]\ncommand = \"x\"\nprefix = \"a.\"", "3:10", "A-Z"),
        ("[upstreams.a]\ncommand = \"x\"\nversions = \"2026\"", "3:12", "2026-07-28"),
        ("[upstreams.a]\nurl = \"example.com/mcp\"", "2:7", "like https://"),
        ("[upstreams.a]\nurl = \"http://h\"\nproxy = \"socks5://h:1\"", "3:9", "http://[USER"),
        (
            "[upstreams.a]\nurl = \"http://h\"\nauth = { grant = \"client_credentials\", client_id = \"a\", client_secret = \"b\" }",
            "3:8",
            "needs `issuer`",
        ),
        ("[limits]\nmax_depth = 0", "2:13", "above 0"),
        ("[limits]\nother = 1", "2:1", "the keys here are max_message_bytes"),
        ("secret = \"${UNSET}\"", "1:10", "UNSET, which is not set"),
        ("[upstreams.a]\ncommand = \"x\"\nlisten = \"h:1\"", "3:1", "above the first table"),
        ("[upstreams.a]\nurl = \"http://h\"\nforward_headers = [\"Authorization\"]", "3:20", "credential"),
        ("[tools.\"a/b\"]\nidempotent = true", "1:1", "an upstream of this file"),
        ("a = 1\nb = \"é", "2:7", "not valid TOML"),
    ] {
        says(fault("toolbus.toml", text), &[&format!("toolbus.toml:{place}: "), fix]);
        says(fault("toolbus.toml", &format!("\u{feff}{}", text.replace('\n', "\r\n"))), &[&format!(":{place}: "), fix]);
    }
    for (text, place, fix) in [
        ("", "1:1", "empty"),
        ("{\"mcpservers\": {}}", "1:16", "must be named `mcpServers`"),
        ("{\"mcpServers\": {\"a\": {\"comand\": \"x\"}}}", "1:33", "did you mean `command`?"),
        ("[]", "1:1", "the file must be a table"),
        ("{\"other\": {}}", "1:1", "no `mcpServers`"),
        ("{\"mcpServers\": {\n\"a\": {\"command\": [] }}}", "2:18", "`mcpServers.a.command` must be a program"),
        ("{\"mcpServers\": {\"a\": null,\n\"a\": null}}", "2:1", "twice"),
        ("{\n\"mcpServers\": ]", "2:15", "not valid JSON"),
    ] {
        says(fault("a.json", text), &[&format!("a.json:{place}: "), fix]);
    }
}

#[test]
fn a_fault_never_shows_a_secret() {
    for text in [
        "secret = \"hunter2\"",
        "secret = \"hunter2",
        "secret = hunter2",
        "[upstreams.a]\nurl = \"http://user:hunter2@h\"",
        "[upstreams.a]\nurl = \"http://h:x/hunter2\"",
        "[upstreams.a]\nurl = \"http://h\"\nheaders.A = \"hunter2\\nx\"",
        "[upstreams.a]\nurl = \"http://h\"\nproxy = \"ftp://user:hunter2@h\"",
        "{\"mcpServers\": {\"a\": {\"env\": {\"A\": hunter2}}}}",
    ] {
        assert!(!fault("toolbus.toml", text).contains("hunter2"), "{text}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    says(fault("a.json", &"[".repeat(100_000)), &["not valid JSON"]);
    says(fault("a.toml", &format!("a = {}", "[".repeat(100_000))), &["not valid TOML"]);
}

#[tokio::test]
async fn serves_a_list_of_servers_as_it_was_saved() {
    let served = serve(sample("sample")).await;
    let servers = json!({ "theme": "dark", "mcpServers": {
        "Team Notes": { "command": UPSTREAM, "env": { "N": 50, "B": true, "GONE": null }, "alwaysAllow": [], "oauth": { "clientId": "a" } },
        "feed": { "type": "sse", "url": served.url.replace("/mcp", "/sse") },
        "bare": { "url": served.url.replace("/mcp", "/sse") },
        "off": { "command": "x", "disabled": true },
        "unset": { "command": "x", "args": ["${env:UNSET}"] },
    }});
    let text = format!("\u{feff}// a note\n{servers:#}").replace('\n', "\r\n");
    let config = Config::parse(&text, ".mcp.json", |_| None).unwrap();
    assert_eq!(config.warnings().len(), 2);
    says(config.warnings().concat(), &["mcpServers.Team Notes.oauth` has no effect", "UNSET, which is not set"]);
    let gateway = Gateway::start(config).await.unwrap();
    eventually(async || gateway.upstreams().iter().filter(|status| status.is_up()).count() == 3).await;
    assert_eq!(gateway.upstreams().len(), 4);
    let client = any_client().connect(Memory::new(gateway.endpoint())).await.unwrap();
    for (tool, name, value) in
        [("Team_Notes__env", "N", "50"), ("Team_Notes__env", "B", "true"), ("Team_Notes__env", "GONE", "unset")]
    {
        assert_eq!(call(&client, tool, json!({ "name": name })).await, value);
    }
    assert_eq!(call(&client, "feed__echo", json!({ "text": "x" })).await, "x");
}
