//! The servers in an editor's file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolbus_config::env_file;
use toolbus_config::reader::{Field, Table};
use toolbus_config::surroundings::Surroundings;

use super::member::Member;
use crate::client::ClientBuilder;
use crate::transport::{Http, Process, Transport};
use crate::{Error, ErrorKind, Result, Timeout};

fn process(table: &Table<'_>, secrets: &mut Vec<String>) -> Option<Process> {
    let (around, dir) = (table.own.around, table.read("cwd", Field::path));
    let program = PathBuf::from(table.need("command", Field::text)?);
    let program =
        dir.as_ref().filter(|_| program.components().count() > 1).map_or(program.clone(), |dir| dir.join(program));
    let process = Process::new(program).args(table.each("args", |argument| argument.text_noting(secrets)));
    let inherited = table.each("inherit_env", Field::text).into_iter();
    let mut variables =
        Vec::from_iter(inherited.filter_map(|name| (around.variable)(&name).map(|value| (name, value))));
    variables.extend(table.read("env_file", env_file::read).unwrap_or_default());
    variables.extend(table.members("env").iter().filter_map(|it| Some((it.key.into(), around.keep(it.text())?))));
    secrets.extend(variables.iter().map(|(_, value)| value.clone()));
    let process = variables.into_iter().fold(process, |process, (name, value)| process.env(name, value));
    Some(dir.into_iter().fold(process, Process::current_dir))
}

fn http(table: &Table<'_>) -> Option<Http> {
    let mut http = Http::new(&table.need("url", Field::text)?);
    for header in table.members("headers") {
        http = http.header(header.key, &table.own.around.keep(header.text())?);
    }
    http = table.read("ca", Field::file).into_iter().fold(http, Http::extra_ca);
    http = match table.read("proxy", Field::text) {
        Some(proxy) if proxy.is_empty() => http.no_proxy(),
        proxy => proxy.iter().fold(http, |http, proxy| http.proxy(proxy)),
    };
    Some(if table.read("transport", Field::text).as_deref() == Some("sse") { http.sse() } else { http })
}

/// What this machine lacks for a server, such as a variable, is that server's problem alone.
fn member(table: &Table<'_>, client: &ClientBuilder) -> Member {
    let mut secrets = Vec::new();
    let (transport, lack) = table.own.around.tolerating(|| match table.has("command") {
        true => process(table, &mut secrets).map(|it| Arc::new(it) as Arc<dyn Transport>),
        false => http(table).map(|it| Arc::new(it) as Arc<dyn Transport>),
    });
    let unconfined =
        table.get("sandbox").map(|it| it.fault("asks for a sandbox, which only the gateway has; serve it there"));
    let transport = match (transport, lack.or(unconfined)) {
        (Some(transport), None) => Ok(transport),
        (_, why) => {
            Err(Error::new(ErrorKind::Setup, why.map_or("its settings are at fault".into(), |it| it.to_string())))
        }
    };
    // A short value, such as `1` or `warn`, is no secret.
    let mut client = secrets.into_iter().filter(|it| it.len() >= 8).fold(client.clone(), ClientBuilder::redact);
    client = table.read("timeout", Field::duration).map(Timeout::new).into_iter().fold(client, ClientBuilder::timeout);
    client = table.read("connect_timeout", Field::duration).into_iter().fold(client, ClientBuilder::connect_timeout);
    Member {
        enabled: table.has("enabled_tools").then(|| table.each("enabled_tools", Field::text)),
        disabled: table.each("disabled_tools", Field::text),
        ..Member::new(table.own.key, client, transport)
    }
}

pub(super) fn read(path: &Path, client: &ClientBuilder) -> Result<Vec<Member>> {
    let fault = |message: String| Error::new(ErrorKind::Setup, message);
    let around = Surroundings::new(&|name| std::env::var(name).ok(), false);
    let text = around.read_text(path).map_err(|error| fault(format!("cannot read {} ({error})", path.display())))?;
    let (text, start) = around.add(path, &text);
    let root = around.keep(toolbus_config::tree(text, start, path, &around));
    if root.is_some() && !around.is_clients.get() {
        return Err(fault(format!("{} is not an editor's list of servers, such as .mcp.json", path.display())));
    }
    let top = root.as_ref().and_then(|root| around.keep(Table::root(root, &around)));
    let tables = top.map(|top| top.tables("upstreams")).unwrap_or_default();
    let enabled = tables.iter().filter(|table| table.read("enabled", Field::flag) != Some(false));
    let (all, findings) = (enabled.map(|table| member(table, client)).collect(), around.findings());
    findings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if findings.faults.is_empty() { Ok(all) } else { Err(fault(findings.faults.join("\n"))) }
}
