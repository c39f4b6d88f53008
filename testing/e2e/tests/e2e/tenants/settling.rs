//! Files that change under a running gateway, and are half written, faulty or unreadable for a while.

use std::fs;
use std::time::Duration;

use super::*;

const DENY: &str = "[[rules]]\nname = \"no env\"\neffect = \"deny\"\ntools = [\"up/env\"]\n";

async fn runs(url: &str, tenant: &str, tool: &str) -> bool {
    let call = Raw::modern(url, "tools/call", json!({ "name": tool, "arguments": { "name": "A", "text": "a" } }));
    let result = &call.header("authorization", &format!("Bearer {}", key(tenant))).send().await.json().await["result"];
    result.is_object() && result["isError"] != true
}

#[tokio::test]
async fn a_pause_in_writing_lifts_no_rule_and_a_removal_applies_once_the_files_have_settled() {
    let served = serve(sample("sample")).await;
    let head =
        format!("store = \"memory\"\ninclude = \"conf.d\"\n{}{}", by_url("up", &served.url), tenant("acme", &["up/*"]));
    let (dir, path) = file("toolbus.toml", &format!("{head}{}{DENY}", tenant("globex", &["up/*"])));
    let included = dir.path().join("conf.d/rules.toml");
    fs::create_dir(dir.path().join("conf.d")).unwrap();
    fs::write(&included, "[[rules]]\neffect = \"deny\"\ntools = [\"up/header\"]").unwrap();
    let gateway = run_gateway(&path).await;
    let url = &gateway.url;
    let denied = async || assert!(!runs(url, "acme", "up__env").await && !runs(url, "acme", "up__header").await);

    // What narrows access, and a new tenant, apply meanwhile.
    fs::remove_file(&included).unwrap();
    fs::write(&path, format!("{head}{}", tenant("initech", &["up/*"]))).unwrap();
    assert!(signal("HUP", gateway.child.id().unwrap()));
    eventually(async || (denied().await, runs(url, "initech", "up__echo").await).1).await;
    assert!(!runs(url, "globex", "up__echo").await && !runs(url, "initech", "up__env").await);
    for _ in 0..10 {
        tokio::join!(denied(), tokio::time::sleep(Duration::from_millis(150)));
    }

    fs::write(&path, format!("{head}{DENY}")).unwrap();
    eventually(async || runs(url, "acme", "up__header").await).await;
    assert!(!runs(url, "acme", "up__env").await);
}

#[tokio::test]
async fn the_log_says_what_waits() {
    let (_dir, path) = file("toolbus.toml", "store = \"memory\"\n[[rules]]\nname = \"for a while\"\neffect = \"deny\"");
    let _rig = watching(&path).await;
    fs::write(&path, "store = \"memory\"").unwrap();
    eventually(async || logged("the rule \"for a while\"").concat().contains("waits until the files")).await;
}

#[tokio::test]
async fn a_faulty_included_file_keeps_its_last_good_content_and_the_others_apply() {
    let served = serve(sample("sample")).await;
    let (dir, path) =
        file("toolbus.toml", &format!("store = \"memory\"\ninclude = \"conf.d\"\n{}", by_url("up", &served.url)));
    let write = |name: &str, text: &str| fs::write(dir.path().join(format!("conf.d/{name}.toml")), text).unwrap();
    fs::create_dir(dir.path().join("conf.d")).unwrap();
    let of_team = tenant("team", &["up/*"]) + DENY;
    write("team", &of_team);
    write("user", &format!("[tenants.user]\nkeys = [{:?}]\ntoolsets = [\"team\"]", key("user")));
    let rig = watching(&path).await;
    // In the last, the fault shows in the file that needs the toolset.
    let typos = ["[tenants.team", &of_team.replace("effect", "efect"), "", &tenant("renamed", &["up/*"])];
    for (round, typo) in typos.into_iter().enumerate() {
        write("team", typo);
        write("new", "not even TOML");
        write("acme", &format!("[tenants.acme]\nkeys = [{:?}]\ntoolsets = [\"team\"]", key("acme")));
        eventually(async || runs(&rig.url, "acme", "up__echo").await).await;
        write("acme", "[tenants.acme]\nkeys = []\ntoolsets = [\"team\"]");
        eventually(async || !runs(&rig.url, "acme", "up__echo").await).await;
        assert!(runs(&rig.url, "team", "up__echo").await && !runs(&rig.url, "user", "up__env").await, "{round}");
    }
    says(
        logged(&dir.path().join("conf.d/team.toml").display().to_string()).concat(),
        &["an included file stays as it was"],
    );
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_reload_that_finds_no_free_file_is_tried_again() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let served = serve(sample("sample")).await;
    let head = format!(
        "store = \"memory\"\n{}{}scopes = [\"toolbus:metrics\"]\n",
        by_url("up", &served.url),
        tenant("ops", &[])
    );
    let (_dir, path) = file("toolbus.toml", &format!("{head}{}", tenant("acme", &["up/*"])));
    let gateway = run_gateway(&path).await;
    let scrape = Raw::new("GET", &gateway.url.replace("/mcp", "/metrics"))
        .header("authorization", &format!("Bearer {}", key("ops")));
    let is_stale = async || scrape.send().await.text().await.contains("toolbus_config_stale 1");
    assert!(runs(&gateway.url, "acme", "up__echo").await);
    let (pid, maximum) = (Pid::from_raw(gateway.child.id().unwrap() as i32), getrlimit(Resource::Nofile).maximum);
    let before = prlimit(pid, Resource::Nofile, Rlimit { current: Some(1), maximum }).unwrap();
    fs::write(&path, head).unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    prlimit(pid, Resource::Nofile, before).unwrap();
    eventually(async || !runs(&gateway.url, "acme", "up__echo").await && !is_stale().await).await;
    says(scrape.send().await.text().await, &["toolbus_config_reloads_total{outcome=\"refused\"}"]);
}

#[tokio::test]
async fn half_a_toolset_or_half_an_allow_rule_grants_nothing_more() {
    let served = serve(sample("sample")).await;
    let config = |patterns: &[&str], condition: &str| {
        let rule = format!("[[rules]]\neffect = \"allow\"\ntools = [\"up/header\"]\n{condition}\n");
        format!("store = \"memory\"\n{}{}{rule}", by_url("up", &served.url), tenant("acme", patterns))
    };
    let (_dir, path) = file("toolbus.toml", &config(&["up/*", "!up/env"], "when = \"args.name == 'B'\""));
    let rig = watching(&path).await;
    let which_run = async || [runs(&rig.url, "acme", "up__env").await, runs(&rig.url, "acme", "up__header").await];

    // The new tenant shows that the file has been read.
    fs::write(&path, config(&["up/*"], "") + &tenant("globex", &["up/*"])).unwrap();
    eventually(async || runs(&rig.url, "globex", "up__echo").await).await;
    assert_eq!(which_run().await, [false; 2]);
    eventually(async || which_run().await == [true; 2]).await;
}
