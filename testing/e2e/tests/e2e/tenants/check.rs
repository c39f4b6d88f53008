//! `toolbus check`.

use super::*;

#[tokio::test]
async fn every_fault_is_reported_at_its_place_with_a_suggestion() {
    let main = r#"include = "conf.d"
lisen = "x"
[upstreams.orders]
url = ["http://localhost/a", "localhost/b"]
timeout = 30
variants.next = { weight = 101 }
[toolsets]
support = ["order/*", "query"]
[tenants.acme]
keys = ["hunter2", "sha256:12"]
toolsets = ["suport"]
rate = "often"
claims.org = "acme"
upstreams.orders.variant = "nxt"
[tools."orders/refund"]
name = "a b"
icons = ["javascript:alert(1)"]
[[rules]]
effect = "hide"
tenants = ["acne"]
when = "args.amount > 1"
[[rules]]
when = "amount > 1"
[[rules]]
effect = "deny"
when = "args.amount >"
"#;
    let (dir, _) = file("toolbus.toml", main);
    std::fs::create_dir(dir.path().join("conf.d")).unwrap();
    let other = format!(
        "listen = \"h:1\"\n[toolsets]\nsupport = []\n[tenants.b]\ntoolsets = []\nkeys = {:?}",
        [key("b"), key("b")]
    );
    std::fs::write(dir.path().join("conf.d/more.toml"), other).unwrap();
    let (succeeded, printed) = toolbus(dir.path(), &["check"]).await;
    let expected = [
        ("toolbus.toml:2:1", "did you mean `listen`?"),
        ("toolbus.toml:4:30", "like https://"),
        ("toolbus.toml:5:11", "such as \"30s\""),
        ("toolbus.toml:6:28", "above 100"),
        ("toolbus.toml:8:12", "did you mean \"orders\"?"),
        ("toolbus.toml:8:23", "an upstream, a slash"),
        ("toolbus.toml:10:9", "at least 16 characters"),
        ("toolbus.toml:10:20", "64 hex digits"),
        ("toolbus.toml:11:13", "did you mean \"support\"?"),
        ("toolbus.toml:12:8", "such as \"100/s\""),
        ("toolbus.toml:13:1", "set `issuer`"),
        ("toolbus.toml:14:28", "did you mean \"next\"?"),
        ("toolbus.toml:16:8", "A-Z"),
        ("toolbus.toml:17:10", "https:"),
        ("toolbus.toml:20:12", "did you mean \"acme\"?"),
        ("toolbus.toml:21:8", "use the effect \"deny\""),
        ("toolbus.toml:22:1", "needs `effect`"),
        ("toolbus.toml:23:8", "write `args.amount`"),
        ("toolbus.toml:26:8", "not valid CEL"),
        ("more.toml:1:1", "move this to the main file"),
        ("more.toml:3:1", "also at toolbus.toml:8:1"),
        ("more.toml:6:31", "give each its own"),
    ];
    assert_eq!(printed.lines().count(), expected.len() + 1, "{printed}");
    printed.lines().zip(expected).for_each(|(line, (place, fix))| says(line, &[&format!("{place}: "), fix]));
    assert!(!succeeded && !printed.contains("hunter2"));
}

#[tokio::test]
async fn what_this_machine_lacks_is_a_warning_and_nothing_starts() {
    let config = "secret = \"${UNSET}\"\naudit.file = \"made\"\n[upstreams.a]\ncommand = \"no-such-program\"\n\
                  [upstreams.b]\ncommand = \"touch\"\nargs = [\"made\"]\n[tenants.acme]\nkeys = [\"${UNSET}\"]\n";
    let (dir, _) = file("toolbus.toml", config);
    let (succeeded, printed) = toolbus(dir.path(), &["check"]).await;
    says(
        &printed,
        &["UNSET", "names a program that this machine lacks", "is granted nothing", "valid, with 4 warnings"],
    );
    assert!(succeeded && !dir.path().join("made").exists());
}
