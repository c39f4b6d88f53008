//! The config snippets of the docs. Their Rust snippets are the doctests of this package.

use std::path::Path;

use toolbus_gateway::Config;

#[test]
fn every_config_snippet_is_valid() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = std::fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    let mut snippets = vec![std::fs::read_to_string(root.join("examples/toolbus.toml")).unwrap()];
    for text in pages.map(|page| std::fs::read_to_string(page).unwrap()) {
        let blocks =
            text.split("```").filter_map(|block| block.strip_prefix("toml\n").or(block.strip_prefix("json\n")));
        snippets.extend(
            blocks.filter(|block| block.contains("upstreams.") || block.contains("mcpServers")).map(String::from),
        );
    }
    assert!(snippets.len() >= 4);
    for snippet in snippets {
        let config = Config::parse(&snippet, "snippet", |_| Some("0123456789abcdef".into()));
        assert_eq!(config.unwrap_or_else(|error| panic!("{error}\n{snippet}")).warnings(), [""; 0]);
    }
}
