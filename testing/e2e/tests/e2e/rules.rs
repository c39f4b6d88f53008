//! The invariants in `docs/architecture.md` that the source itself shows.

use std::path::{Path, PathBuf};

use regex::Regex;

fn sources(dir: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// The files under `crates/*/src` that have a line of code which matches.
fn matching(pattern: &str) -> Vec<String> {
    let (root, pattern) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates"), Regex::new(pattern).unwrap());
    let matches = |path: &PathBuf| {
        let text = std::fs::read_to_string(path).unwrap();
        text.lines().any(|line| !line.trim_start().starts_with("//") && pattern.is_match(line))
    };
    let names =
        sources(&root).into_iter().filter(matches).map(|path| path.strip_prefix(&root).unwrap().display().to_string());
    names.filter(|name| name.contains("/src/")).collect()
}

#[test]
fn revisions_are_compared_only_in_the_version_module_and_in_legacy_modules() {
    let comparing =
        matching(r#"V20\d\d_|is_legacy|"20\d\d-\d\d-\d\d"|revision(\(\))? *(==|!=|<|>)|(==|!=|<|>)=? *Revision::"#);
    assert!(comparing.iter().any(|name| name.ends_with("legacy/downgrade.rs")));
    // The test kit names one revision of each era.
    let may = |name: &String| {
        name.contains("/legacy/") || ["toolbus-protocol/src/revision.rs", "toolbus/src/testing.rs"].contains(&&**name)
    };
    assert_eq!(Vec::from_iter(comparing.into_iter().filter(|name| !may(name))), [""; 0]);
}

#[test]
fn the_gateway_uses_only_the_public_api() {
    let inside = matching(r"toolbus_(core|http|protocol|macros)|__glue");
    assert!(inside.contains(&"toolbus/src/lib.rs".into()));
    assert!(
        !inside.iter().any(|name| name.starts_with("toolbus-gateway") || name.starts_with("toolbus-cli")),
        "{inside:?}"
    );
}
