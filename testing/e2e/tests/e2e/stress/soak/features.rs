//! What a company turns on besides plain calls, and callers who use each part.

use axum::extract::Path;
use axum::routing::get;

use super::*;
use crate::auth::accounts::link;
use crate::auth::browser::{App, Browser, access, with_login};
use crate::auth::issuer::Issuer;

const APPROVER: &str = "key-of-the-approver";
const EMPLOYEES: [&str; 3] = ["ada", "bo", "cy"];

/// The identity provider and the REST API, which no fault hits.
pub struct Services {
    issuer: Issuer,
    rest: String,
    admin_port: u16,
}

impl Services {
    pub async fn start() -> Self {
        let id = json!({ "name": "id", "in": "path", "required": true, "schema": { "type": "integer" } });
        let note = json!({ "operationId": "note", "parameters": [id], "responses": { "200": { "description": "" } } });
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "Notes", "version": "1" },
            "paths": { "/notes/{id}": { "get": note } },
        });
        // The token is in capitals, since it would be masked otherwise.
        let note = async |Path(id): Path<u32>, headers: http::HeaderMap| {
            format!("{id} for {}", headers["authorization"].to_str().unwrap().to_uppercase())
        };
        let document = get(async move || document.to_string());
        let rest = serve_app(axum::Router::new().route("/openapi.json", document).route("/notes/{id}", get(note)));
        let issuer = Issuer::start().await;
        issuer.state().people.extend(EMPLOYEES.map(|name| (name, json!({ "org": "acme" }))));
        Self { issuer, rest: rest.await, admin_port: steady_port() }
    }

    /// It has keys of the top level, so it comes before any table.
    pub fn config(&self, url: &str) -> String {
        let (login, Self { rest, admin_port, .. }) = (with_login(&self.issuer).replace("URL", url), self);
        format!(
            r#"{login}scripts = true
            search = true
            always_listed = ["*/echo"]
            audit.file = "audit.jsonl"
            admin = {{ listen = "127.0.0.1:{admin_port}", keys.fay = {{ key = {APPROVER:?}, roles = ["finance"] }} }}
            groups.everyone = {{ members = ["*"], toolsets = ["all"] }}
            guards = [{{ name = "private", redact = ["secret", "card", "email"] }}]
            rules = [
                {{ effect = "deny", tools = ["*/steps"], when = "args.count > 1000" }},
                {{ effect = "approve", tools = ["*/region"], role = "finance" }},
            ]
            [tenants.staff]
            claims.org = "acme"
            [upstreams.notes]
            openapi = "{rest}/openapi.json"
            url = {rest:?}
            auth.grant = "user_token"
            [tools."new_http/echo"]
            max_result_bytes = 100_000
            [composites.relay]
            description = "Passes a text through two upstreams"
            input = {{ type = "object", properties.text.type = "string", required = ["text"] }}
            steps.first.tool = "new_stdio/echo"
            steps.first.args.text = "input.text"
            steps.first.compensate = {{ tool = "new_http/echo", args.text = "'undone'" }}
            steps.second = {{ tool = "old_http/echo", args.text = "steps.first" }}
            output = "steps.second"
            "#
        )
    }
}

impl Soak {
    pub async fn use_features(&self) {
        tokio::join!(join_all(ERAS.map(|era| self.call_built_in_tools(era))), self.get_approvals(), self.sign_in());
    }

    /// A success must have the text that belongs to this call. A note about a restart may follow it.
    async fn expect(&self, client: &Client, tool: &str, arguments: Value, expected: &str) {
        let outcome = soon(client.call_tool(tool, arguments).into_future()).await;
        if let Some(result) = outcome.ok().filter(|result| !result.failed()) {
            assert_eq!(result.text().lines().next(), Some(expected), "{tool}");
            self.count("calls of a feature that succeeded");
        }
    }

    async fn call_built_in_tools(&self, era: Revision) {
        let client = client(era).connect(bearing(&self.url, &key(3, 1))).await.unwrap();
        while self.goes_on() {
            let (id, echo) = (self.count("calls of a feature"), any_tool("echo"));
            let (text, guarded) = (format!("{id} from bo@example.com"), format!("{id} from [redacted email]"));
            let (tool, arguments) = match fastrand::u8(..4) {
                0 => ("relay", json!({ "text": text })),
                1 => ("run_script", json!({ "script": format!("return tools.{echo}({{ text: {text:?} }})") })),
                _ => {
                    says(call(&client, "search_tools", json!({ "query": "relay" })).await, &["two upstreams"]);
                    ("call_tool", json!({ "name": echo, "arguments": { "text": text } }))
                }
            };
            self.expect(&client, tool, arguments, &guarded).await;
            pause(0..200).await;
        }
    }

    async fn get_approvals(&self) {
        let client = client(LEGACY).connect(bearing(&self.url, &key(2, 1))).await.unwrap();
        let admin = async |verb, path: &str| {
            let url = format!("http://127.0.0.1:{}/approvals{path}", self.services.admin_port);
            signed(Raw::new(verb, &url), APPROVER).send().await.json().await
        };
        let approve_all = async || {
            loop {
                for approval in admin("GET", "").await["approvals"].as_array().unwrap() {
                    admin("POST", &format!("/{}/approve", approval["id"].as_str().unwrap())).await;
                    self.count("approvals");
                }
                pause(50..300).await;
            }
        };
        while self.goes_on() {
            let (region, tool) = (self.count("calls of a feature").to_string(), any_tool("region"));
            tokio::select! {
                () = self.expect(&client, &tool, json!({ "region": region }), &region) => pause(0..500).await,
                _ = approve_all() => {}
            }
        }
    }

    /// Employees sign in, connect their own accounts the first time, refresh their tokens, and call the REST API.
    async fn sign_in(&self) {
        let (app, issuer) = (App::register(&self.url, "Editor", "none").await, &self.services.issuer);
        while self.goes_on() {
            let turn = self.count("sign-ins") as usize - 1;
            let name = EMPLOYEES[turn % EMPLOYEES.len()];
            let tokens = app.refresh(&app.sign_in(issuer, name, &[]).await).await;
            let client = client(ERAS[turn % 2]).connect(bearing(&self.url, access(&tokens))).await.unwrap();
            let token = format!("token-of-{name}");
            if turn < EMPLOYEES.len() {
                let (browser, link) = (Browser::default(), link(&client, "notes__connect").await);
                let page = browser.press(&browser.open(&link).await, "connect", &[("token", &token)]).await;
                says(page.html, &["is connected"]);
            }
            for _ in 0..5 {
                let id = self.count("calls of a feature");
                let expected = format!("{id} for BEARER {}", token.to_uppercase());
                self.expect(&client, "notes__note", json!({ "id": id }), &expected).await;
                pause(0..300).await;
            }
        }
    }
}
