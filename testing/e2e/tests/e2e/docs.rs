//! The config snippets of the docs, and the reference. Their Rust snippets are the doctests of this package.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolbus_gateway::Config;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn schema() -> Value {
    serde_json::from_str(&Config::schema()).unwrap()
}

fn read(path: &str) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

/// The pages in the table of contents.
fn pages() -> BTreeSet<String> {
    read("docs/SUMMARY.md").split("](").skip(1).map(|rest| rest.split(')').next().unwrap().into()).collect()
}

/// The parts of a config that a page builds up in steps.
fn config_of(page: &str) -> Vec<String> {
    read(page).split("```").filter_map(|block| block.strip_prefix("toml\n")).map(String::from).collect()
}

#[test]
fn every_page_is_in_the_table_of_contents_and_its_rust_is_compiled() {
    let mut found = BTreeSet::new();
    for folder in ["", "gateway/", "server/", "host/", "reference/", "contributing/"] {
        let names = std::fs::read_dir(root().join("docs").join(folder)).unwrap().map(|it| it.unwrap().file_name());
        let names = names.map(|name| format!("{folder}{}", name.display()));
        found.extend(names.filter(|name| name.ends_with(".md") && name != "SUMMARY.md"));
    }
    assert_eq!(found, pages());
    for page in found.iter().filter(|page| read(&format!("docs/{page}")).contains("```rust")) {
        assert!(read("testing/e2e/src/lib.rs").contains(&format!("/docs/{page}\"")), "{page}");
    }
}

#[test]
fn the_steps_of_the_rollout_guide_add_up_to_its_example() {
    let mut parts = config_of("docs/gateway/rollout.md");
    parts.sort_by_key(|part| part.starts_with('['));
    assert_eq!(toml::from_str::<Value>(&parts.concat()), toml::from_str(&read("examples/company.toml")));
}

#[test]
fn every_config_snippet_is_valid_and_fits_the_schema() {
    let mut snippets = vec![read("examples/toolbus.toml"), config_of("docs/gateway/tutorial.md").concat()];
    // Each step of the rollout guide adds to those before it. Another test runs the whole.
    snippets.extend((1..=5).map(|steps| config_of("docs/gateway/rollout.md")[..steps].concat()));
    for text in pages()
        .iter()
        .filter(|page| *page != "gateway/rollout.md")
        .map(|page| read(&format!("docs/{page}")))
        .chain([read("README.md")])
    {
        let blocks =
            text.split("```").filter_map(|block| block.strip_prefix("toml\n").or(block.strip_prefix("json\n")));
        snippets.extend(
            blocks
                .filter(|block| {
                    block.contains("upstreams.") || block.contains("[kubernetes]") || block.contains("mcpServers")
                })
                .map(String::from),
        );
    }
    assert!(snippets.len() >= 30);
    let schema = jsonschema::validator_for(&schema()).unwrap();
    for snippet in snippets {
        let variable = |name: &str| {
            Some(match name {
                "XDG_CACHE_HOME" => "/cache".into(),
                _ if name.ends_with("_URL") || name.ends_with("_ISSUER") => "https://example.com".into(),
                _ => format!("0123456789abcdef{name}"),
            })
        };
        let config = Config::parse(&snippet, "snippet", variable);
        let config = config.unwrap_or_else(|error| panic!("{error}\n{snippet}"));
        // A lock file does not exist until it is written.
        assert_eq!(config.warnings().len(), usize::from(snippet.starts_with("pins")), "{:?}", config.warnings());
        if !snippet.starts_with('{') {
            schema.validate(&toml::from_str(&snippet).unwrap()).unwrap();
        }
    }
    for wrong in [json!({ "tenants": { "a": { "toolset": [] } } }), json!({ "upstreams": { "a": { "timeout": 30 } } })]
    {
        assert!(!schema.is_valid(&wrong));
    }
}

/// The keys of each table in the schema, by the names that lead to it.
fn tables(schema: &Value, path: &str, found: &mut BTreeMap<String, BTreeSet<String>>) {
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        found.entry(path.into()).or_default().insert(key.clone());
        tables(inner, format!("{path}.{key}").trim_start_matches('.'), found);
    }
    let forms = schema["anyOf"].as_array().into_iter().flatten();
    forms.chain(schema.get("items")).chain(schema.get("additionalProperties")).for_each(|it| tables(it, path, found));
}

/// The keys in the first column of each section, by the section's table.
fn reference() -> BTreeMap<String, BTreeSet<String>> {
    let (config, limits) = (read("docs/gateway/config.md"), read("docs/reference/limits.md"));
    let text = format!("{config}\n## `[limits]`\n{}", limits.split("## Shares").next().unwrap());
    let (mut sections, mut section) = (BTreeMap::<_, BTreeSet<_>>::new(), String::new());
    for line in text.lines() {
        if let Some(heading) = line.strip_prefix("## `") {
            section = heading.trim_start_matches('[').split(['.', ']']).next().unwrap().into();
        } else if line == "### An upstream's `auth`" {
            section = "upstreams.auth".into();
        } else if line.starts_with("### An upstream") {
            section = "upstreams".into();
        } else if let Some(cell) = line.strip_prefix("| `").and_then(|row| row.split(" |").next()) {
            let names = cell.split(", in ").next().unwrap().split('`').step_by(2).filter(|name| !name.is_empty());
            sections.entry(section.clone()).or_default().extend(names.map(|name| name.trim_matches(['[', ']']).into()));
        }
    }
    sections
}

#[test]
fn the_reference_has_each_key_in_the_section_of_its_table_and_no_other_key() {
    let (mut declared, mut unused) = (BTreeMap::new(), reference());
    tables(&schema(), "", &mut declared);
    let (reference, mut missing) = (reference(), Vec::new());
    assert!(declared.len() > 20);
    for (path, keys) in &declared {
        let own = if path == "upstreams.auth" { path } else { path.split('.').next().unwrap() };
        // The section whose keys this one says that it takes too.
        let other = match &**path {
            _ if path.ends_with(".auth") || matches!(&**path, "auth.introspection" | "auth.login") => "upstreams.auth",
            "admin.tls" => "tls",
            _ if path.starts_with("tenants.upstreams") || path.ends_with(".upstream") => "upstreams",
            "composites" => "tools",
            _ => own,
        };
        let is_described = |key: &&String| {
            [own, other].iter().any(|section| reference[*section].contains(*key))
                // The line of `introspection` names it.
                || (&**path, &***key) == ("auth.introspection", "url")
        };
        missing.extend(keys.iter().filter(|key| !is_described(key)).map(|key| format!("{path}.{key}")));
        unused.get_mut(own).unwrap().retain(|key| !keys.contains(key));
    }
    assert_eq!(missing, [""; 0]);
    assert_eq!(Vec::from_iter(unused.into_values().flatten()), [""; 0]);
}
