//! The rules about apps and skills. They read what a host would read.

use std::collections::BTreeMap;

use toolbus::Json;
use toolbus::client::Client;
use toolbus::serde_json::{Value, json};
use toolbus::skills::{ReadSkill, objection};
use toolbus::types::{APP_MIME_TYPE, Skill};

use super::report::{Report, Rule};

const PAGE_SCHEME: Rule = Rule::error("app-uri", "hosts show only a page whose URI starts with ui://; rename it");
const NO_PAGE: Rule =
    Rule::error("app-missing", "a tool names a page that cannot be read; offer a resource with that URI");
const PAGE_TYPE: Rule =
    Rule::error("app-type", "hosts show a page only if its content has the type text/html;profile=mcp-app; set that");
const VISIBILITY: Rule = Rule::error(
    "app-visibility",
    "`_meta.ui.visibility` must be an array of \"model\", \"app\" or both, or hosts hide or show the tool by chance",
);
const FLAT_KEY: Rule = Rule::warning(
    "app-key",
    "it names its page only under the old key \"ui/resourceUri\", which new hosts ignore; add `_meta.ui.resourceUri`",
);
const LISTED_CSP: Rule = Rule::warning(
    "app-csp",
    "its `csp` is only in the list of resources, and some hosts look only at the content; put `_meta.ui` there too",
);
const BAD_SKILL: Rule = Rule::error("skill", "hosts do not load this skill; fix the fault that is named");
const NO_RESOURCES: Rule =
    Rule::error("skill-capability", "hosts read a skill's files as resources; declare that capability too");

pub(super) async fn apps(report: &mut Report, client: &Client, tools: &[Json], resources: &[Json]) {
    let decoded = |item: &Json| item.decode::<Value>().unwrap_or_default();
    let mut pages = BTreeMap::new();
    for tool in tools.iter().map(decoded) {
        let (name, ui) = (tool["name"].as_str().unwrap_or_default(), &tool["_meta"]["ui"]);
        let is_known = |all: &Vec<Value>| !all.is_empty() && all.iter().all(|it| it == "model" || it == "app");
        if !ui["visibility"].is_null() && !ui["visibility"].as_array().is_some_and(is_known) {
            report.add(VISIBILITY, name);
        }
        let flat = || tool["_meta"]["ui/resourceUri"].as_str().inspect(|_| report.add(FLAT_KEY, name));
        pages.extend(ui["resourceUri"].as_str().or_else(flat).map(|uri| (uri.to_owned(), format!("{uri} of {name}"))));
    }
    let with_csp = resources.iter().map(decoded).filter(|it| !it["_meta"]["ui"]["csp"].is_null());
    let with_csp = Vec::from_iter(with_csp.map(|it| it["uri"].clone()));
    for (uri, place) in pages {
        if !uri.starts_with("ui://") {
            report.add(PAGE_SCHEME, place);
            continue;
        }
        match client.read_resource(&uri).await.map(|read| json!(read.contents.first())) {
            Err(error) => report.add(NO_PAGE, format!("{place} ({error:#})")),
            Ok(Value::Null) => report.add(NO_PAGE, format!("{place} (it has no content)")),
            Ok(page) if page["mimeType"] != APP_MIME_TYPE => report.add(PAGE_TYPE, place),
            Ok(page) if page["_meta"]["ui"]["csp"].is_null() && with_csp.iter().any(|it| *it == *uri) => {
                report.add(LISTED_CSP, place);
            }
            Ok(_) => {}
        }
    }
}

pub(super) async fn skills(report: &mut Report, client: &Client, entries: &[Json]) {
    if !entries.is_empty() && client.server().capabilities.resources.is_none() {
        return report.add(NO_RESOURCES, "the server");
    }
    for (index, entry) in entries.iter().enumerate() {
        let (place, fault) = match entry.decode::<Skill>() {
            Err(error) => (format!("skills[{index}]"), Some(error.to_string())),
            Ok(skill) => match objection(&skill) {
                None => (skill.uri.clone(), client.read_skill(&skill).await.err().map(|error| format!("{error:#}"))),
                objection => (skill.uri, objection),
            },
        };
        fault.into_iter().for_each(|why| report.add(BAD_SKILL, format!("{place} ({why})")));
    }
}
