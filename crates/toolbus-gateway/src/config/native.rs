//! The top level of `toolbus.toml`.

use std::io::ErrorKind::NotFound;
use std::path::Path;
use std::sync::Arc;

use toolbus::Limits;

use super::reader::{Field, Read, Table};
use super::{
    Config, StoreConfig, admin, auth, composites, consul, keys, rules, schema, store, tenants, tools, upstream,
};
use crate::audit::{ALWAYS_REDACTED, AuditConfig};
use crate::composite::COMPOSITES;
use crate::pins::Pins;
use crate::policy::{Glob, Rule};

const COMPARED: [&str; 8] =
    ["listen", "allow_anonymous", "versions", "limits", "allowed_hosts", "allowed_origins", "auth", "store"];

pub(super) fn read(top: &Table<'_>) -> Config {
    schema::check(&top.own, &keys::FILE);
    let declared = top.tables("upstreams");
    let names: Vec<_> = declared.iter().map(|table| table.own.key).collect();
    let mut upstreams: Vec<_> = declared.iter().filter_map(upstream::read).collect();
    let mut consul = top.read("consul", Field::table).and_then(|table| consul::read(&table, &names));
    let discovered = tools::read(top, &names, &mut upstreams);
    consul.iter_mut().for_each(|consul| consul.named = discovered.clone());
    let granting = Vec::from_iter(names.iter().copied().chain(top.has("composites").then_some(COMPOSITES)));
    let rules: Arc<[Rule]> = rules::read(top, &granting).into();
    upstreams.extend(composites::read(top, &names, &rules));
    let mut config = Config { consul, rules, ..Config::new(upstreams) };
    top.set("listen", &mut config.listen, Field::address);
    top.set("allow_anonymous", &mut config.allow_anonymous, Field::flag);
    config.allowed_hosts = top.each("allowed_hosts", |item| {
        let form = "a list of host names, such as \"mcp.example.com\"";
        item.parsed(form, |host| (!host.contains('/')).then(|| host.into()))
    });
    config.allowed_origins = top.each("allowed_origins", |item| {
        let form = "a list of origins, such as \"https://app.example.com\"";
        item.parsed(form, |origin| (origin == "*" || origin.contains("://")).then(|| origin.into()))
    });
    config.secret = top.read("secret", store::secrets);
    config.store = top
        .read("store", store::read)
        .unwrap_or_else(|| StoreConfig::Default(top.own.dir().join(top.own.around.first_name()).with_extension("db")));
    top.set("versions", &mut config.versions, Field::versions);
    top.set("startup_wait", &mut config.startup_wait, Field::wait);
    top.set("search", &mut config.search, Field::flag);
    top.set("limits", &mut config.limits, |field| Ok(limits(&field.table()?)));
    config.auth = top.read("auth", Field::table).and_then(|table| auth::inbound(&table, &config.listen));
    config.tls = top.read("tls", Field::table).and_then(|table| auth::tls(&table));
    config.audit = top.read("audit", Field::table).and_then(|table| audit(&table));
    config.pins = top.read("pins", pins).map(Arc::new);
    config.tenants = tenants::read(top, &declared, &granting, config.search);
    config.admin = top.read("admin", Field::table).map(|table| admin::read(&table, top, config.tenants.as_ref()));
    config.fingerprints = COMPARED.into_iter().filter_map(|key| Some((key, top.get(key)?.fingerprint()))).collect();
    config
}

fn limits(table: &Table<'_>) -> Limits {
    let mut limits = Limits::default();
    for (key, setting) in [
        ("max_message_bytes", &mut limits.max_message_bytes),
        ("max_depth", &mut limits.max_depth),
        ("max_baggage_bytes", &mut limits.max_baggage_bytes),
        ("max_rounds", &mut limits.max_rounds),
        ("max_calls", &mut limits.max_calls),
        ("max_sessions", &mut limits.max_sessions),
        ("max_subscriptions", &mut limits.max_subscriptions),
        ("max_parked", &mut limits.max_parked),
        ("max_tasks", &mut limits.max_tasks),
        ("max_task_attempts", &mut limits.max_task_attempts),
        ("max_pages", &mut limits.max_pages),
        ("page_size", &mut limits.page_size),
        ("tenant_share", &mut limits.tenant_share),
    ] {
        table.set(key, setting, Field::count);
    }
    table.set("session_timeout", &mut limits.session_timeout, Field::duration);
    table.set("input_timeout", &mut limits.input_timeout, Field::duration);
    table.set("task_ttl", &mut limits.task_ttl, Field::duration);
    table.set("lease", &mut limits.lease, Field::duration);
    table.set("drain_timeout", &mut limits.drain_timeout, Field::duration);
    limits
}

fn audit(table: &Table<'_>) -> Option<AuditConfig> {
    let redacted = table.each("redact", |pattern| Ok(Glob::new(&pattern.text()?.to_lowercase())));
    Some(AuditConfig {
        redacted: [&redacted[..], &**ALWAYS_REDACTED].concat().into(),
        has_arguments: table.read("arguments", Field::flag).unwrap_or(false),
        queue_bytes: table.read("queue_bytes", Field::count).unwrap_or(16 << 20),
        may_drop: table.read("when_full", |field| field.choice(&[("refuse", false), ("drop", true)])).unwrap_or(false),
        file: table.need("file", |field| match field.path()? {
            path if path.parent().is_some_and(Path::is_dir) => Ok(path),
            _ => Err(field.fault("is in a folder that this machine lacks; create it").local()),
        })?,
    })
}

fn pins(field: &Field<'_>) -> Read<Pins> {
    let path = field.path()?;
    match field.around.read_text(&path) {
        Ok(text) => Pins::parse(path, &text).map_err(|why| field.fault(&format!("names a file that {why}"))),
        Err(error) if error.kind() == NotFound => {
            let what = "names a file that does not exist, so every tool is withheld; run `toolbus pin`";
            field.around.report(field.fault(what).warning());
            Ok(Pins::empty(path))
        }
        Err(error) => Err(field.fault(&format!("cannot be read as UTF-8 ({error})"))),
    }
}
