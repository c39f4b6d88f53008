//! The page that shows an employee their endpoints, and how to add each to their editor.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request};
use serde_json::{Value, json};
use toolbus::Result;
use toolbus::unstable::{Browser, Page, Params};

use super::{ConnectionPages, Next, Place, sign_in, stale, views, visitor};
use crate::api::authenticator::Trust;
use crate::catalog::{Caller, WaitPolicy};
use crate::config::key_of;
use crate::model::Kind;

pub(super) const PATH: &str = "/start";
const BY_KEY: &str = "/start?by=key";
/// The page never shows the key itself.
const HEADER: &str = "Bearer YOUR_KEY";

/// For each application: its name, where the text goes, and the text.
fn snippets(name: &str, url: &str, needs_key: bool) -> Vec<[String; 3]> {
    let server = |list: &str, mut entry: Value| {
        needs_key.then(|| entry["headers"] = json!({ "Authorization": HEADER }));
        format!("{:#}", json!({ list: { name: entry } }))
    };
    let if_key = |text: String| if needs_key { text } else { String::new() };
    let command = format!("claude mcp add --transport http {name} '{}'", url.replace('\'', "%27"));
    let codex = format!("[mcp_servers.{name}]\nurl = {}", json!(url));
    let mut all = vec![
        ("Claude Code", "Run this in a terminal.", command + &if_key(format!(" --header 'Authorization: {HEADER}'"))),
        ("VS Code", "Add this to .vscode/mcp.json.", server("servers", json!({ "type": "http", "url": url }))),
        ("Cursor", "Add this to ~/.cursor/mcp.json.", server("mcpServers", json!({ "url": url }))),
        (
            "Windsurf",
            "Add this to ~/.codeium/windsurf/mcp_config.json.",
            server("mcpServers", json!({ "serverUrl": url })),
        ),
        ("Zed", "Add this to Zed's settings.json.", server("context_servers", json!({ "url": url }))),
        ("Gemini CLI", "Add this to ~/.gemini/settings.json.", server("mcpServers", json!({ "httpUrl": url }))),
        (
            "Codex",
            "Add this to ~/.codex/config.toml.",
            codex + &if_key(format!("\nhttp_headers = {{ Authorization = \"{HEADER}\" }}")),
        ),
    ];
    all.extend(
        (!needs_key)
            .then(|| ("Claude and ChatGPT", "In the settings, add a custom connector with this URL.", url.into())),
    );
    all.into_iter().map(|(title, help, text)| [title.into(), help.into(), text]).collect()
}

/// `None` if it serves them nothing. An upstream whose lists are not known yet may have something.
async fn summary(caller: &Caller) -> Option<String> {
    let mut parts = Vec::new();
    for kind in Kind::ALL {
        let count = caller.view(kind, WaitPolicy::Never).await.items.len();
        parts.extend((count > 0).then(|| format!("{count} {}", if count == 1 { kind.noun() } else { kind.plural() })));
    }
    let mut is_open = false;
    for index in caller.reached(Kind::Tool) {
        is_open |= caller.source(index).offer(&caller.requester, Kind::Tool, WaitPolicy::Never).await.is_none();
    }
    parts.extend(is_open.then(|| "tools that appear after you connect".into()));
    (!parts.is_empty()).then(|| parts.join(", "))
}

impl ConnectionPages {
    pub(super) async fn start(&self, trust: &Trust, request: &Request<Bytes>, browser: &Browser) -> Result<Next> {
        let (params, config) = (Params::of(request), &trust.config);
        let is_by_key = request.uri().query() == Some("by=key") || !config.has_login();
        let url = if is_by_key && config.has_login() { BY_KEY } else { PATH };
        // A key is used for this one answer, so the page needs nothing of the store.
        let visitor = match is_by_key {
            true if request.method() != Method::POST => None,
            true if !browser.has_sent(&params) => return Err(stale()),
            true => match visitor::holder(params.get("key").unwrap_or_default(), trust).await {
                None => return Ok(self.refuse_key(url)),
                holder => holder,
            },
            false => visitor::of(browser, false, trust, &self.accounts.vault).await?,
        };
        let Some(visitor) = visitor else { return Ok(sign_in(url, is_by_key)) };

        let (caller, main) =
            (self.current.caller(Some(&visitor)), config.resource().unwrap_or_default().trim_end_matches('/'));
        let needs_key = key_of(&visitor).is_some();
        let mut page = views::titled("Connect your application", &visitor).say(&match caller.why_nothing() {
            Some(why) => why + ".",
            None if needs_key => {
                "Choose an endpoint, and then your application. Put your key in place of YOUR_KEY.".into()
            }
            None => "Choose an endpoint, and then your application. It will ask you to sign in.".into(),
        });
        let named = config.endpoints.iter().map(|(name, endpoint)| (Some(name), endpoint.description.as_deref()));
        for (name, description) in [(None::<&Arc<str>>, None)].into_iter().chain(named) {
            let Some(summary) = summary(&caller.at(name.cloned())).await else { continue };
            let url = name.map_or(main.into(), |name| format!("{main}/{name}"));
            page = description.into_iter().fold(page.heading(name.map_or("All your tools", |name| name)), Page::say);
            page = page.fact("URL", &url).fact("It has", &summary);
            let all = snippets(name.map_or("toolbus", |name| name), &url, needs_key);
            page = all.iter().fold(page, |page, [title, help, text]| page.snippet(title, help, text));
        }
        if caller.reached(Kind::Tool).any(|index| caller.source(index).account(Some(&visitor)).is_some()) {
            page = page
                .heading("Your own accounts")
                .link(&Place { upstream: None, person: None, is_by_key }.url(), "My connections");
        }
        Ok(Next::Show(page))
    }
}
