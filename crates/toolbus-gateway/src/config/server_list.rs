//! A client's own list of servers: `{"mcpServers": {…}}`.

use super::document::Fault;
use super::reader::{Field, Read, Table};
use super::target::{self, OF_COMMAND, OF_URL};
use super::{Config, UpstreamConfig};

const OWN: &[&str] = &["type", "disabled", "enabled"];
/// These change only what the client shows, or when it asks its user.
const OF_THE_CLIENT: &[&str] = &["alwaysAllow", "autoApprove", "description", "icon", "name", "trust"];

pub(super) fn read(top: Table<'_>, warnings: &mut Vec<Fault>) -> Read<Config> {
    let servers =
        top.get("mcpServers").ok_or_else(|| top.fault("has no `mcpServers`; it needs {\"mcpServers\": {…}}"))?;
    let mut upstreams = Vec::new();
    for server in servers.table()?.fields() {
        let table = server.table()?;
        let flag = |key| table.get(key).map(|field| field.flag()).transpose();
        if flag("disabled")? == Some(true) || flag("enabled")? == Some(false) {
            continue;
        }
        let is_known = |field: &Field<'_>| [OF_COMMAND, OF_URL, OWN, OF_THE_CLIENT].concat().contains(&field.key);
        warnings.extend(table.fields().filter(|field| !is_known(field)).map(|field| field.fault("has no effect here")));
        let kind = table.get("type").or(table.get("transport")).and_then(|kind| kind.text().ok());
        upstreams.push(UpstreamConfig::new(server.key, target::read(&table, None, kind.as_deref() == Some("sse"))?));
    }
    Ok(Config::new(upstreams))
}
