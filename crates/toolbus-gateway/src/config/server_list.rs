//! A client's own list of servers: `{"mcpServers": {…}}`.

use super::backend::Purpose;
use super::reader::{Field, Read, Table, nearest};
use super::{BackendConfig, Config, UpstreamConfig, VariantConfig, target};

const KEYS: &[&str] = &[
    "command",
    "args",
    "env",
    "inherit_env",
    "cwd",
    "url",
    "headers",
    "ca",
    "proxy",
    "type",
    "transport",
    "disabled",
    "enabled",
];
/// These change only what the client shows, or when it asks its user.
const OF_THE_CLIENT: &[&str] = &["alwaysAllow", "autoApprove", "description", "icon", "name", "trust"];

pub(super) fn read(top: &Table<'_>) -> Read<Config> {
    if !top.has("mcpServers") {
        return Err(match top.fields().find(|field| field.key.to_lowercase().contains("servers")) {
            Some(field) => field.fault("must be named `mcpServers`"),
            None => top.fault("has no `mcpServers`; it needs {\"mcpServers\": {…}}"),
        });
    }
    Ok(Config::new(top.tables("mcpServers").iter().filter_map(server).collect()))
}

fn server(table: &Table<'_>) -> Option<UpstreamConfig> {
    if table.read("disabled", Field::flag) == Some(true) || table.read("enabled", Field::flag) == Some(false) {
        return None;
    }
    for field in table.fields().filter(|field| !KEYS.contains(&field.key) && !OF_THE_CLIENT.contains(&field.key)) {
        table.report(match nearest(field.key, KEYS).filter(|key| !table.has(key)) {
            _ if field.key == "auth" => {
                field.fault("is read only from toolbus.toml; move this server there, or remove it")
            }
            Some(key @ ("command" | "url")) if !table.has("command") && !table.has("url") => {
                field.fault(&format!("is not a setting; did you mean `{key}`?"))
            }
            Some(key) => field.fault(&format!("has no effect here; did you mean `{key}`?")).warning(),
            None => field.fault("has no effect here").warning(),
        });
    }
    let kind = table.get("type").or(table.get("transport")).and_then(|kind| kind.text().ok());
    let (name, place) = (table.own.key, target::place(table)?);
    let target = target::read(table, &place, None, kind.as_deref() == Some("sse"));
    // What the client saves about a server, such as the tools that it may always call, restarts nothing.
    let mut node = table.own.node.clone();
    node.remove(OF_THE_CLIENT);
    let backend =
        BackendConfig::new(Purpose { upstream: name, tenant: None }, &table.with(&node).ok()?, &place, target);
    Some(UpstreamConfig::new(name, vec![VariantConfig::only(backend)]))
}
