//! A client's own list of servers: `{"mcpServers": {…}}`.

use super::document::Fault;
use super::reader::{Read, Table, nearest};
use super::{Config, UpstreamConfig, target};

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

pub(super) fn read(top: Table<'_>, warnings: &mut Vec<Fault>) -> Read<Config> {
    let servers = top.get("mcpServers").ok_or_else(|| {
        match top.fields().find(|field| field.key.to_lowercase().contains("servers")) {
            Some(field) => field.fault("must be named `mcpServers`"),
            None => top.fault("has no `mcpServers`; it needs {\"mcpServers\": {…}}"),
        }
    })?;
    let mut upstreams = Vec::new();
    for server in servers.table()?.fields() {
        let table = server.table()?;
        let flag = |key| table.get(key).map(|field| field.flag()).transpose();
        if flag("disabled")? == Some(true) || flag("enabled")? == Some(false) {
            continue;
        }
        let has_target = table.get("command").or(table.get("url")).is_some();
        for field in table.fields().filter(|field| !KEYS.contains(&field.key) && !OF_THE_CLIENT.contains(&field.key)) {
            match nearest(field.key, KEYS).filter(|key| table.get(key).is_none()) {
                Some(key @ ("command" | "url")) if !has_target => {
                    return Err(field.fault(&format!("is not a setting; did you mean `{key}`?")));
                }
                Some(key) => warnings.push(field.fault(&format!("has no effect here; did you mean `{key}`?"))),
                None => warnings.push(field.fault("has no effect here")),
            }
        }
        if let Some(field) = table.get("auth") {
            return Err(field.fault("is read only from toolbus.toml; move this server there, or remove it"));
        }
        let kind = table.get("type").or(table.get("transport")).and_then(|kind| kind.text().ok());
        upstreams.push(UpstreamConfig::new(server.key, target::read(&table, None, kind.as_deref() == Some("sse"))?));
    }
    Ok(Config::new(upstreams))
}
