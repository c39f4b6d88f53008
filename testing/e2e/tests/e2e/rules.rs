//! The invariants in `docs/contributing/architecture.md` that the source itself shows.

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

/// The gateway's folders, from the bottom up.
const LAYERS: [&str; 11] =
    ["model", "config", "keys", "policy", "telemetry", "upstream", "catalog", "pipeline", "builtin", "api", "app"];

/// The paths in a file of the gateway that lead to a folder above its own, or to the crate's root.
fn upward_paths(file: &str, code: &str) -> Vec<String> {
    let layer = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    let own = layer(file.split('/').next().unwrap()).unwrap_or_else(|| panic!("{file} is in no layer"));
    let depth = file.trim_end_matches("/mod.rs").split('/').count();
    let to_root = Regex::new(&format!(r"\b(?:crate::|(?:super::){{{depth},}})(\w+|\{{|\*)")).unwrap();
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let paths =
        code.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| to_root.captures_iter(line));
    paths
        .filter(|path| layer(&path[1]).is_none_or(|other| other > own))
        .map(|path| format!("{file}: {}", &path[0]))
        .collect()
}

#[test]
fn a_folder_of_the_gateway_imports_only_from_those_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates/toolbus-gateway/src");
    let mut upward = Vec::new();
    for path in sources(&root).iter().filter(|path| path.extension().unwrap() == "rs") {
        let file = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if file != "lib.rs" && !file.contains("/tests/") {
            upward.extend(upward_paths(file, &std::fs::read_to_string(path).unwrap()));
        }
    }
    assert_eq!(upward, [""; 0]);

    assert_eq!(upward_paths("catalog/view.rs", "use crate::policy::Rule;\nuse super::Item;"), [""; 0]);
    for code in ["use crate::api::Router;", "crate::Config::load()", "use crate::{app};", "use super::super::app;"] {
        assert_eq!(upward_paths("catalog/view.rs", code).len(), 1, "{code}");
    }
}

#[test]
fn no_code_decides_by_the_words_of_an_error() {
    let reading = r"\b(error|why|refusal)(\.to_string\(\))?\.(contains|starts_with|ends_with)\(|\{error:?#?\}.\)\.(contains|replace\(\x22)";
    assert!(Regex::new(reading).unwrap().is_match("if error.to_string().contains(name) {"));
    assert_eq!(matching(reading), [""; 0]);
}
