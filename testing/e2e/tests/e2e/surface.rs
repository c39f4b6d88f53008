//! The flags and the config keys, which a release must keep. `UPDATE_SNAPSHOTS=1` records a change that only adds.

use std::path::Path;
use std::process::Command;

use crate::support::*;

fn snapshot(name: &str, now: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../snapshots").join(name);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, now).unwrap();
    }
    std::fs::read_to_string(path).unwrap()
}

fn printed(arguments: &[&str]) -> String {
    let output = Command::new(GATEWAY).args(arguments).env_clear().output().unwrap();
    assert!(output.status.success(), "{arguments:?}");
    String::from_utf8(output.stdout).unwrap().replace("test-gateway", "toolbus")
}

/// The help of a command, and of those under it.
fn help(command: &[&str]) -> String {
    let own = printed(&[command, &["--help"]].concat());
    let lines = own.split("Commands:\n").nth(1).unwrap_or_default().lines().take_while(|line| !line.is_empty());
    let names = lines.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let inner = String::from_iter(names.map(|name| help(&[command, &[name]].concat())));
    format!("$ {}\n{own}\n{inner}", [&["toolbus"], command, &["--help"]].concat().join(" "))
}

#[test]
fn the_help_texts_are_as_recorded() {
    let now = help(&[]);
    let recorded = snapshot("help.txt", &now);
    assert_eq!(now.lines().zip(recorded.lines()).find(|(now, recorded)| now != recorded), None);
    assert_eq!(now.len(), recorded.len());
}

#[test]
fn the_config_schema_is_as_recorded() {
    let now = printed(&["check", "--schema"]);
    let [now, recorded] =
        [&now, &snapshot("config.schema.json", &now)].map(|text| serde_json::from_str::<Value>(text).unwrap());
    assert!(now == recorded, "`toolbus check --schema` differs from testing/snapshots/config.schema.json");
}
