//! The rules about names, descriptions and icons.

use std::collections::HashSet;

use toolbus::Json;
use toolbus::serde_json::{Value, json};
use toolbus::types::{DiscoverResult, Icon, Prompt, Resource, ResourceTemplate, Tool};

use super::report::{Report, Rule};
use super::schemas;

/// A rule of thumb for English and JSON. Each model counts in its own way.
const BYTES_PER_TOKEN: usize = 4;
const MAX_NAME: usize = 64;

const MALFORMED: Rule =
    Rule::error("malformed", "it does not fit the protocol's schema, and strict clients then drop the whole list");
const BAD_NAME: Rule = Rule::error(
    "name",
    "the APIs of models take only 1 to 64 of A-Z, a-z, 0-9, `_` and `-` in a tool's name; rename it",
);
const REPEATED: Rule =
    Rule::error("repeated-name", "it is listed twice, so a host drops one or refuses both; rename one");
const UNSAFE_ICON: Rule = Rule::error(
    "icon",
    "hosts must refuse this icon; use an https: URL or a base64 data: URI of a PNG, JPEG, SVG or WebP file",
);
const LONG_NAME: Rule = Rule::warning(
    "long-name",
    "with a host's prefix, such as mcp__SERVER__, the name is over 64 characters; shorten it",
);
const UNDESCRIBED: Rule =
    Rule::warning("description", "it has no description, so a model must guess what it is for; add one");
const ACTIVE_ICON: Rule = Rule::warning(
    "icon-script",
    "the SVG icon has a script or embedded HTML, and careful hosts refuse it; remove that",
);

pub(super) fn server(report: &mut Report, server: &DiscoverResult) {
    report.instruction_tokens = server.instructions.as_ref().map_or(0, |text| text.len().div_ceil(BYTES_PER_TOKEN));
    icons(report, "the server", &server.server_info().and_then(|info| info.icons).unwrap_or_default());
}

pub(super) fn list(report: &mut Report, kind: &str, all: &[Json]) {
    let mut seen = HashSet::new();
    for (index, declared) in all.iter().enumerate() {
        let item: Value = declared.decode().unwrap_or_default();
        let (key, decoded) = match kind {
            "tools" => ("name", declared.decode::<Tool>().map(drop)),
            "prompts" => ("name", declared.decode::<Prompt>().map(drop)),
            "resources" => ("uri", declared.decode::<Resource>().map(drop)),
            _ => ("uriTemplate", declared.decode::<ResourceTemplate>().map(drop)),
        };
        let name = item[key].as_str().map_or_else(|| format!("{kind}[{index}]"), String::from);
        if let Err(error) = decoded {
            report.add(MALFORMED, format!("{name} ({error})"));
        }
        if !seen.insert(name.clone()) {
            report.add(REPEATED, &name);
        }
        if key == "name" && item["description"].as_str().is_none_or(|text| text.trim().is_empty()) {
            report.add(UNDESCRIBED, &name);
        }
        icons(report, &name, &toolbus::serde_json::from_value::<Vec<Icon>>(item["icons"].clone()).unwrap_or_default());
        if kind == "tools" {
            tool(report, &name, &item);
        }
    }
}

fn tool(report: &mut Report, name: &str, tool: &Value) {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if tool["name"].is_string() && (!is_plain || !(1..=MAX_NAME).contains(&name.len())) {
        report.add(BAD_NAME, format!("{name:?}"));
    } else if "mcp____".len() + report.name.len().min(24) + name.len() > MAX_NAME {
        report.add(LONG_NAME, name);
    }
    schemas::check(report, name, tool);
    let sent = json!({ "name": name, "description": tool["description"], "input_schema": tool["inputSchema"] });
    report.tokens.push((sent.to_string().len().div_ceil(BYTES_PER_TOKEN), name.into()));
}

fn icons(report: &mut Report, owner: &str, icons: &[Icon]) {
    for icon in icons {
        let (file, is_embedded) = (icon.bytes(), icon.src.to_ascii_lowercase().starts_with("data:"));
        let text = file.as_deref().and_then(|file| str::from_utf8(file).ok()).unwrap_or_default().to_lowercase();
        if !icon.is_safe() || (is_embedded && file.is_none()) {
            report.add(UNSAFE_ICON, format!("{owner} ({:.60})", icon.src));
        } else if ["<script", "<foreignobject", "javascript:", "onload=", "onerror="].iter().any(|it| text.contains(it))
        {
            report.add(ACTIVE_ICON, owner);
        }
    }
}
