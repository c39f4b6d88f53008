//! How an upstream is reached: the keys that both formats share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolbus::transport::{Http, Process};
use toolbus::{Error, ErrorKind, Result};

use super::document::Fault;
use super::reader::{Field, Read, Table};
use super::{Target, auth};

pub(super) const OF_COMMAND: &[&str] = &["command", "args", "env", "inherit_env", "cwd"];
pub(super) const OF_URL: &[&str] = &["url", "headers", "transport", "ca", "proxy", "forward_headers", "auth"];

/// Shorter values are not worth hiding, and would blot out ordinary words in the log.
const SHORTEST_SECRET: usize = 8;

/// `dir` is where a command runs unless `cwd` says otherwise. What only this machine lacks gives
/// the inner error, which takes this upstream alone out of service.
pub(super) fn read(table: &Table<'_>, dir: Option<&Path>, is_sse: bool) -> Read<Result<Target>> {
    let (mut secrets, mut on_behalf) = (Vec::new(), None);
    let transport = match (table.get("command"), table.get("url")) {
        (Some(command), None) => process(table, &command, dir, &mut secrets).map(|process| Arc::new(process) as _),
        (None, Some(url)) => http(table, &url, is_sse, &mut secrets).and_then(|http| {
            let Some(auth) = table.get("auth") else { return Ok(Arc::new(http) as _) };
            let (http, each) = auth::outbound(table, &auth.table()?, http)?;
            on_behalf = each;
            Ok(Arc::new(http) as _)
        }),
        (None, None) => Err(table.fault("needs `command` to start a server, or `url` to reach one")),
        (Some(_), Some(url)) => Err(url.fault("cannot go with `command`; keep one of the two")),
    };
    // Output is redacted line by line, and an error's JSON has its quotes and backslashes escaped.
    let lines = secrets.iter().flat_map(|secret: &String| secret.lines()).map(str::trim);
    let mut secrets: Vec<_> = lines.flat_map(|line| [line.to_owned(), line.escape_default().to_string()]).collect();
    secrets.dedup();
    secrets.retain(|secret: &String| secret.len() >= SHORTEST_SECRET);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    match transport {
        Ok(transport) => Ok(Ok(Target { transport, secrets, on_behalf })),
        Err(fault) if fault.is_local => Ok(Err(Error::new(ErrorKind::Unavailable, fault.message))),
        Err(fault) => Err(fault),
    }
}

fn process(table: &Table<'_>, command: &Field<'_>, dir: Option<&Path>, secrets: &mut Vec<String>) -> Read<Process> {
    let dir = table.get("cwd").map(|cwd| path(&cwd)).transpose()?.or(dir.map(PathBuf::from));
    let program = PathBuf::from(command.text()?);
    if program.as_os_str().is_empty() {
        return Err(command.fault("is empty; name a program"));
    }
    let is_path = program.components().count() > 1;
    let mut process = Process::new(dir.as_ref().filter(|_| is_path).map_or(program.clone(), |dir| dir.join(&program)));
    process = dir.into_iter().fold(process, Process::current_dir);
    for argument in table.get("args").map(|args| args.list()).transpose()?.unwrap_or_default() {
        process = process.args([argument.text_noting(secrets)?]);
    }
    for name in table.get("inherit_env").map(|names| names.texts()).transpose()?.unwrap_or_default() {
        if let Some(value) = (command.around.variable)(&name) {
            secrets.extend(suggests_secret(&name).then(|| value.clone()));
            process = process.env(name, value);
        }
    }
    for variable in table.members("env")? {
        let value = variable.text_noting(secrets)?;
        secrets.extend(suggests_secret(variable.key).then(|| value.clone()));
        process = process.env(variable.key, value);
    }
    Ok(process)
}

fn suggests_secret(name: &str) -> bool {
    ["AUTH", "CREDENTIAL", "DSN", "KEY", "PASS", "_PAT", "SECRET", "TOKEN", "URI", "URL"]
        .iter()
        .any(|word| name.to_uppercase().contains(word))
}

fn http(table: &Table<'_>, url: &Field<'_>, is_sse: bool, secrets: &mut Vec<String>) -> Read<Http> {
    // Each step is checked, so that a fault points to the line that caused it.
    let checked = |http: Http, field: &Field<'_>| match http.check() {
        Ok(()) => Ok(http),
        Err(error) => Err(field.fault(&format!("cannot be used: {error}"))),
    };
    let mut http = Http::new(&url.text_noting(secrets)?);
    drop(checked(http.clone().no_proxy(), url)?);
    http = match table.get("proxy").map(|proxy| Ok((proxy.text()?, proxy))).transpose()? {
        Some((setting, _)) if setting.is_empty() => http.no_proxy(),
        Some((setting, proxy)) => checked(http.proxy(&setting), &proxy)?,
        None => checked(http, url).map_err(Fault::local)?,
    };
    for header in table.members("headers")? {
        let value = header.text_noting(secrets)?;
        secrets.extend(value.split_whitespace().last().map(String::from));
        http = checked(http.header(header.key, &value), &header)?;
    }
    if let Some(ca) = table.get("ca") {
        http = checked(http.extra_ca(auth::file(&ca)?), &ca)?;
    }
    Ok(if is_sse { http.sse() } else { http })
}

/// A path, relative to the folder of the file.
pub(super) fn path(field: &Field<'_>) -> Read<PathBuf> {
    Ok(field.around.dir.join(field.text()?))
}
