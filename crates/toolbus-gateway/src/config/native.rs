//! `toolbus.toml`.

use http::HeaderName;
use toolbus::toolkit::Sealer;
use toolbus::types::Root;
use toolbus::{Limits, Retry, Timeout};

use super::reader::{Field, Read, Table};
use super::target::{self, OF_COMMAND, OF_URL};
use super::{Config, Isolation, ToolConfig, UpstreamConfig, auth};
use crate::catalog::names;

const TOP: &[&str] = &[
    "listen",
    "allow_anonymous",
    "allowed_hosts",
    "allowed_origins",
    "secret",
    "versions",
    "startup_wait",
    "limits",
    "upstreams",
    "tools",
    "auth",
    "tls",
];
const OF_ANY: &[&str] = &[
    "enabled",
    "prefix",
    "isolation",
    "versions",
    "timeout",
    "max_timeout",
    "connect_timeout",
    "refresh",
    "max_instances",
    "idle_timeout",
    "roots",
    "validate",
    "retries",
    "trust_annotations",
    "max_concurrent",
    "breaker_failures",
    "breaker_cooldown",
    "forward_baggage",
    "scopes",
    "claims",
    "lists_by_caller",
];
/// These carry credentials, or belong to one hop. So does each name that starts with `mcp-`.
const NEVER_FORWARDED: &[&str] = &[
    "accept",
    "accept-encoding",
    "api-key",
    "authorization",
    "baggage",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "cookie",
    "dpop",
    "expect",
    "host",
    "keep-alive",
    "last-event-id",
    "origin",
    "proxy-authorization",
    "te",
    "traceparent",
    "tracestate",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-api-key",
];

pub(super) fn read(top: Table<'_>) -> Read<Config> {
    top.only(TOP)?;
    let mut upstreams = Vec::new();
    for field in top.members("upstreams")? {
        upstreams.extend(upstream(&field)?);
    }
    for field in top.members("tools")? {
        tool(&field, &top, &mut upstreams)?;
    }
    let mut config = Config::new(upstreams);
    top.set("listen", &mut config.listen, |field| {
        let has_port = |text: &str| {
            text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
        };
        field.parsed("an address and a port, such as \"127.0.0.1:8080\"", |text| has_port(text).then(|| text.into()))
    })?;
    top.set("allow_anonymous", &mut config.allow_anonymous, Field::flag)?;
    top.set("allowed_hosts", &mut config.allowed_hosts, |field| {
        each(field, "a list of host names, such as \"mcp.example.com\"", |host| !host.contains('/'))
    })?;
    top.set("allowed_origins", &mut config.allowed_origins, |field| {
        each(field, "a list of origins, such as \"https://app.example.com\"", |origin| {
            origin == "*" || origin.contains("://")
        })
    })?;
    top.set("secret", &mut config.sealer, |field| {
        Sealer::from_secret(&field.text()?).map_err(|error| field.fault(&format!("cannot be used: {error}")))
    })?;
    let listen = config.listen.clone();
    top.set("auth", &mut config.auth, |field| auth::inbound(&field.table()?, &listen).map(Some))?;
    top.set("tls", &mut config.tls, |field| auth::tls(&field.table()?).map(Some))?;
    top.set("versions", &mut config.versions, Field::versions)?;
    top.set("startup_wait", &mut config.startup_wait, Field::wait)?;
    top.set("limits", &mut config.limits, |field| limits(&field.table()?))?;
    Ok(config)
}

fn each(field: &Field<'_>, form: &str, fits: fn(&str) -> bool) -> Read<Vec<String>> {
    field.list()?.iter().map(|item| item.parsed(form, |text| fits(text).then(|| text.into()))).collect()
}

fn limits(table: &Table<'_>) -> Read<Limits> {
    let mut limits = Limits::default();
    let counts = [
        ("max_message_bytes", &mut limits.max_message_bytes),
        ("max_depth", &mut limits.max_depth),
        ("max_baggage_bytes", &mut limits.max_baggage_bytes),
        ("max_rounds", &mut limits.max_rounds),
        ("max_calls", &mut limits.max_calls),
        ("max_sessions", &mut limits.max_sessions),
        ("max_subscriptions", &mut limits.max_subscriptions),
        ("max_parked", &mut limits.max_parked),
        ("max_pages", &mut limits.max_pages),
        ("page_size", &mut limits.page_size),
        ("tenant_share", &mut limits.tenant_share),
    ];
    let durations = [
        ("session_timeout", &mut limits.session_timeout),
        ("input_timeout", &mut limits.input_timeout),
        ("drain_timeout", &mut limits.drain_timeout),
    ];
    table.only(&counts.iter().map(|(key, _)| *key).chain(durations.iter().map(|(key, _)| *key)).collect::<Vec<_>>())?;
    counts.into_iter().try_for_each(|(key, setting)| table.set(key, setting, Field::count))?;
    durations.into_iter().try_for_each(|(key, setting)| table.set(key, setting, Field::duration))?;
    Ok(limits)
}

fn upstream(field: &Field<'_>) -> Read<Option<UpstreamConfig>> {
    let table = field.table()?;
    if let Some(stray) =
        table.fields().find(|field| TOP.contains(&field.key) && !OF_ANY.contains(&field.key) && field.key != "auth")
    {
        return Err(stray.fault("is a setting of the whole gateway; move it above the first table"));
    }
    table.only(&[OF_COMMAND, OF_URL, OF_ANY].concat())?;
    for (own, foreign) in [(OF_COMMAND, OF_URL), (OF_URL, OF_COMMAND)] {
        if let Some(stray) = foreign[1..].iter().find_map(|key| table.get(key)).filter(|_| table.get(own[0]).is_some())
        {
            return Err(stray.fault(&format!("goes with `{}`, not with `{}`; remove it", foreign[0], own[0])));
        }
    }
    let (mut is_sse, mut enabled) = (false, true);
    table.set("enabled", &mut enabled, Field::flag)?;
    table.set("transport", &mut is_sse, |field| {
        field.parsed("\"sse\", or \"http\" to try both", |text| ["http", "sse"].contains(&text).then(|| text == "sse"))
    })?;
    let mut config = UpstreamConfig::new(field.key, target::read(&table, Some(field.around.dir), is_sse)?);
    table.set("prefix", &mut config.prefix, |field| {
        let form = format!("at most {} of the characters A-Z, a-z, 0-9, `_` and `-`", names::MAX_PREFIX);
        field.parsed(&form, |text| {
            (text.len() <= names::MAX_PREFIX && names::sanitize(text) == text).then(|| text.into())
        })
    })?;
    table.set("isolation", &mut config.isolation, |field| {
        field.parsed("\"principal\", \"tenant\" or \"shared\"", |text| match text {
            "principal" => Some(Isolation::Principal),
            "tenant" => Some(Isolation::Tenant),
            "shared" => Some(Isolation::Shared),
            _ => None,
        })
    })?;
    table.set("versions", &mut config.versions, Field::versions)?;
    table.set("timeout", &mut config.timeout, |field| field.duration().map(Timeout::new))?;
    let timeout = config.timeout;
    table.set("max_timeout", &mut config.timeout, |field| Ok(timeout.max(field.duration()?)))?;
    table.set("connect_timeout", &mut config.connect_timeout, Field::duration)?;
    table.set("refresh", &mut config.refresh, Field::duration)?;
    // A session costs far less than a process.
    config.max_instances *= if table.get("url").is_some() { 32 } else { 1 };
    config.access = auth::access(&table)?;
    let is_exchanged = config.lists_by_caller;
    table.set("lists_by_caller", &mut config.lists_by_caller, Field::flag)?;
    config.lists_by_caller |= is_exchanged;
    if let Some(field) =
        table.get("isolation").filter(|_| config.lists_by_caller && config.isolation != Isolation::Principal)
    {
        return Err(field.fault("must be \"principal\" where each caller has their own lists or token"));
    }
    table.set("max_instances", &mut config.max_instances, Field::count)?;
    table.set("idle_timeout", &mut config.idle_timeout, Field::duration)?;
    table.set("roots", &mut config.roots, |field| field.list()?.iter().map(root).collect())?;
    table.set("validate", &mut config.validate, Field::flag)?;
    table.set("retries", &mut config.retry, |field| field.number().map(Retry::new))?;
    table.set("trust_annotations", &mut config.trust_annotations, Field::flag)?;
    table.set("max_concurrent", &mut config.max_concurrent, Field::count)?;
    table.set("breaker_failures", &mut config.breaker_failures, Field::number)?;
    table.set("breaker_cooldown", &mut config.breaker_cooldown, Field::duration)?;
    table.set("forward_baggage", &mut config.forward_baggage, Field::texts)?;
    table.set("forward_headers", &mut config.forward_headers, |field| field.list()?.iter().map(header).collect())?;
    Ok(enabled.then_some(config))
}

fn header(field: &Field<'_>) -> Read<HeaderName> {
    let name: HeaderName =
        field.parsed("a list of header names, such as \"X-Request-Id\"", |text| text.parse().ok())?;
    match NEVER_FORWARDED.contains(&name.as_str()) || name.as_str().starts_with("mcp-") {
        true => Err(field.fault(&format!(
            "cannot have `{name}`, which is the caller's credential or belongs to one hop; use `headers`"
        ))),
        false => Ok(name),
    }
}

/// Reads `[tools."UPSTREAM/NAME"]`.
fn tool(field: &Field<'_>, top: &Table<'_>, upstreams: &mut [UpstreamConfig]) -> Read<()> {
    let table = field.table()?;
    table.only(&["idempotent", "scopes", "claims"])?;
    let declared = top.get("upstreams").map(|all| all.table()).transpose()?;
    let split =
        |upstream: Field<'_>| Some((upstream.key.to_owned(), field.key.strip_prefix(upstream.key)?.strip_prefix('/')?));
    let Some((owner, name)) = declared.iter().flat_map(Table::fields).find_map(split) else {
        return Err(
            field.fault("must be named for an upstream of this file and its tool's own name, as in \"orders/refund\"")
        );
    };
    let idempotent = table.get("idempotent").map(|field| field.flag()).transpose()?;
    if let Some(upstream) = upstreams.iter_mut().find(|upstream| upstream.name == owner) {
        upstream.tools.insert(name.into(), ToolConfig { idempotent, access: auth::access(&table)? });
    }
    Ok(())
}

fn root(field: &Field<'_>) -> Read<Root> {
    let url = match field.text()? {
        text if text.starts_with("file://") => url::Url::parse(&text).ok(),
        // Parsing the URL's text resolves `..`.
        _ => url::Url::from_file_path(target::path(field)?).ok().and_then(|url| url.as_str().parse().ok()),
    };
    url.map(|url| Root::new(url.as_str())).ok_or_else(|| field.fault("must be a list of folders or file:// URLs"))
}
