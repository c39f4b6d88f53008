//! How an upstream is reached.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolbus::transport::{Http, Process, Transport};
use toolbus::{Error, ErrorKind, Result};

use super::document::Fault;
use super::reader::{Field, Table};
use super::{auth, env_file};

/// Shorter values are not worth hiding, and would blot out ordinary words in the log.
const SHORTEST_SECRET: usize = 8;

#[derive(Clone)]
pub(crate) struct Target {
    pub transport: Arc<dyn Transport>,
    /// The same, if it is one over HTTP.
    pub http: Option<Http>,
    /// Set where each caller's token is exchanged.
    pub on_behalf: Option<auth::OnBehalf>,
    /// What the upstream was given and must not reach our log through it.
    pub secrets: Vec<String>,
}

/// `place` is the `command`, or one `url`. `dir` is where a command runs unless `cwd` says
/// otherwise. What only this machine lacks takes this upstream alone out of service.
pub(super) fn read(table: &Table<'_>, place: &Field<'_>, dir: Option<&Path>, is_sse: bool) -> Result<Target> {
    let mut secrets = Vec::new();
    let (made, lack) = place.around.tolerating(|| match place.key {
        "command" => Some((Arc::new(process(table, place, dir, &mut secrets)?) as Arc<dyn Transport>, None, None)),
        _ => {
            let http = http(table, place, is_sse, &mut secrets);
            let (http, on_behalf) = match table.read("auth", Field::table) {
                Some(auth) => auth::outbound(table, &auth, http)?,
                None => (http, None),
            };
            Some((Arc::new(http.clone()) as _, Some(http), on_behalf))
        }
    });
    let Some((transport, http, on_behalf)) = made.filter(|_| lack.is_none()) else {
        return Err(Error::new(
            ErrorKind::Unavailable,
            lack.map_or("its settings are at fault".into(), |it| it.to_string()),
        ));
    };
    // Output is redacted line by line, and an error's JSON has its quotes and backslashes escaped.
    let lines = secrets.iter().flat_map(|secret: &String| secret.lines()).map(str::trim);
    let mut secrets: Vec<_> = lines.flat_map(|line| [line.to_owned(), line.escape_default().to_string()]).collect();
    secrets.dedup();
    secrets.retain(|secret: &String| secret.len() >= SHORTEST_SECRET);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    Ok(Target { transport, http, on_behalf, secrets })
}

/// The `command`, or else the `url`.
pub(super) fn place<'a>(table: &Table<'a>) -> Option<Field<'a>> {
    match (table.get("command"), table.get("url")) {
        (None, None) => table.report(table.fault("needs `command` to start a server, or `url` to reach one")),
        (Some(_), Some(url)) => table.report(url.fault("cannot go with `command`; keep one of the two")),
        (command, url) => return command.or(url),
    }
    None
}

fn process(table: &Table<'_>, command: &Field<'_>, dir: Option<&Path>, secrets: &mut Vec<String>) -> Option<Process> {
    let (around, dir) = (command.around, table.read("cwd", Field::path).or(dir.map(PathBuf::from)));
    let arguments = table.each("args", |argument| argument.text_noting(secrets));
    let mut variables = Vec::new();
    for name in table.each("inherit_env", Field::text) {
        variables.extend((around.variable)(&name).map(|value| (name, value)));
    }
    let filed = table.read("env_file", env_file::read).unwrap_or_default();
    secrets.extend(filed.iter().map(|(_, value)| value.clone()));
    variables.extend(filed);
    for field in table.members("env") {
        variables.extend(around.keep(field.text_noting(secrets)).map(|value| (field.key.to_owned(), value)));
    }
    secrets.extend(variables.iter().filter(|(name, _)| suggests_secret(name)).map(|(_, value)| value.clone()));

    let program = around
        .keep(command.parsed("a program's name or path", |text| (!text.is_empty()).then(|| PathBuf::from(text))))?;
    let program =
        dir.as_ref().filter(|_| program.components().count() > 1).map_or(program.clone(), |dir| dir.join(&program));
    if around.is_checking {
        let searched = variables.iter().rfind(|(name, _)| name == "PATH").map(|(_, value)| value.clone());
        if which::which_in(&program, searched.or_else(|| (around.variable)("PATH")), ".").is_err() {
            around
                .report(command.fault("names a program that this machine lacks; install it, or fix the name; its arguments go in `args`").local());
        }
        if let Some(cwd) = table.get("cwd").filter(|_| dir.as_ref().is_some_and(|dir| !dir.is_dir())) {
            around.report(cwd.fault("names a folder that this machine lacks").local());
        }
    }
    let process = dir.into_iter().fold(Process::new(program).args(arguments), Process::current_dir);
    Some(variables.into_iter().fold(process, |process, (name, value)| process.env(name, value)))
}

fn suggests_secret(name: &str) -> bool {
    ["AUTH", "CREDENTIAL", "DSN", "KEY", "PASS", "_PAT", "SECRET", "TOKEN", "URI", "URL"]
        .iter()
        .any(|word| name.to_uppercase().contains(word))
}

fn http(table: &Table<'_>, url: &Field<'_>, is_sse: bool, secrets: &mut Vec<String>) -> Http {
    let around = url.around;
    // Each step is checked, so that a fault points to the line that caused it.
    let checked = |http: Http, field: &Field<'_>| match http.check() {
        Ok(()) => Ok(http),
        Err(error) => Err(field.fault(&format!("cannot be used: {error}"))),
    };
    let given = url.text_noting(secrets).and_then(|text| checked(Http::new(&text).no_proxy(), url).map(|_| text));
    // With a stand-in for a faulty URL, the other keys are still checked.
    let mut http = Http::new(&around.keep(given).unwrap_or("http://localhost".into()));
    let proxied = match table.read("proxy", |proxy| Ok((proxy.text()?, proxy.clone()))) {
        Some((setting, _)) if setting.is_empty() => Ok(http.clone().no_proxy()),
        Some((setting, proxy)) => checked(http.clone().proxy(&setting), &proxy),
        None => checked(http.clone(), url).map_err(Fault::local),
    };
    http = around.keep(proxied).unwrap_or(http.no_proxy());
    for header in table.members("headers") {
        let Some(value) = around.keep(header.text_noting(secrets)) else { continue };
        around.keep(header.secret().map_err(Fault::warning));
        secrets.extend(value.split_whitespace().last().map(String::from));
        http = around.keep(checked(http.clone().header(header.key, &value), &header)).unwrap_or(http);
    }
    http = table.read("ca", |ca| checked(http.clone().extra_ca(ca.file()?), ca)).unwrap_or(http);
    if is_sse { http.sse() } else { http }
}
