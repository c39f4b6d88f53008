//! The config snippets of the docs, and the reference. Their Rust snippets are the doctests of this package.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolbus_gateway::Config;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn schema() -> Value {
    serde_json::from_str(&Config::schema()).unwrap()
}

#[test]
fn every_config_snippet_is_valid_and_fits_the_schema() {
    let pages = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().unwrap() == "md");
    let mut snippets = vec![std::fs::read_to_string(root().join("examples/toolbus.toml")).unwrap()];
    for text in pages.chain([root().join("README.md")]).map(|page| std::fs::read_to_string(page).unwrap()) {
        let blocks =
            text.split("```").filter_map(|block| block.strip_prefix("toml\n").or(block.strip_prefix("json\n")));
        snippets.extend(
            blocks.filter(|block| block.contains("upstreams.") || block.contains("mcpServers")).map(String::from),
        );
    }
    let manifest = std::fs::read_to_string(root().join("deploy/kubernetes.yaml")).unwrap();
    snippets.push(manifest.split_once("toolbus.toml: |").unwrap().1.split_once("---").unwrap().0.into());
    assert!(snippets.len() >= 8);
    let schema = jsonschema::validator_for(&schema()).unwrap();
    for snippet in snippets {
        let config = Config::parse(&snippet, "snippet", |name| Some(format!("0123456789abcdef{name}")));
        assert_eq!(config.unwrap_or_else(|error| panic!("{error}\n{snippet}")).warnings(), [""; 0]);
        if !snippet.starts_with('{') {
            schema.validate(&toml::from_str(&snippet).unwrap()).unwrap();
        }
    }
    for wrong in [json!({ "tenants": { "a": { "toolset": [] } } }), json!({ "upstreams": { "a": { "timeout": 30 } } })]
    {
        assert!(!schema.is_valid(&wrong));
    }
}

fn keys(schema: &Value) -> Vec<String> {
    let own = schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.clone());
    let inner: Vec<_> = schema
        .as_object()
        .into_iter()
        .flat_map(|all| all.values())
        .chain(schema.as_array().into_iter().flatten())
        .collect();
    own.chain(inner.into_iter().flat_map(keys)).collect()
}

#[test]
fn every_key_has_a_line_in_the_reference() {
    let text = ["config.md", "limits.md"]
        .map(|page| std::fs::read_to_string(root().join("docs").join(page)).unwrap())
        .concat();
    let named = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next())).concat();
    let (named, keys) = (named.replace(['[', ']'], ""), keys(&schema()));
    assert!(keys.len() > 100);
    assert_eq!(Vec::from_iter(keys.into_iter().filter(|key| !named.contains(&format!("`{key}`")))), [""; 0]);
}
