//! A browser without scripts, and an OAuth client that does each step by hand.

use std::collections::HashMap;

use super::issuer::Issuer;
use super::*;

pub const REDIRECT: &str = "https://app.example.com/back";
const VERIFIER: &str = "a-verifier-of-more-than-forty-three-characters";
const CHALLENGE: &str = "AKaopYQ563pi9GQf83eEMKvsNOZCHLRRNarAWfXnrnQ";

#[derive(Clone, Default)]
pub struct Browser(Arc<parking_lot::Mutex<BTreeMap<String, String>>>);

#[derive(Debug)]
pub struct Page {
    pub url: String,
    pub status: u16,
    pub html: String,
}

pub fn form(pairs: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

pub fn origin(url: &str) -> &str {
    url.trim_end_matches("/mcp")
}

pub fn with_login(issuer: &Issuer) -> String {
    format!(
        "auth = {{ resource = \"URL\", issuer = {:?}, login = {{ client_id = \"toolbus\", client_secret = \"hush-hush\" }} }}\n",
        issuer.url
    )
}

impl Page {
    pub fn param(&self, name: &str) -> String {
        let query: HashMap<_, _> = url::Url::parse(&self.url).unwrap().query_pairs().into_owned().collect();
        query.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}")).clone()
    }
}

impl Browser {
    /// Follows redirects, up to one that starts with `stop`.
    async fn go(&self, mut url: String, mut body: Option<String>, stop: &str) -> Page {
        while !url.starts_with(stop) {
            let cookies = Vec::from_iter(self.0.lock().values().cloned()).join("; ");
            let request = body.take().map_or(Raw::new("GET", &url), |body| Raw::post(&url, body));
            let reply = request.header("cookie", &cookies).send().await;
            for cookie in reply.headers.get_all("set-cookie") {
                let cookie = cookie.to_str().unwrap().split(';').next().unwrap();
                self.0.lock().insert(cookie.split('=').next().unwrap().to_owned(), cookie.to_owned());
            }
            match reply.headers.get("location") {
                Some(next) => url = url::Url::parse(&url).unwrap().join(next.to_str().unwrap()).unwrap().into(),
                None => return Page { url, status: reply.status, html: reply.text().await },
            }
        }
        Page { url, status: 303, html: String::new() }
    }

    pub async fn open(&self, url: &str) -> Page {
        self.go(url.into(), None, REDIRECT).await
    }

    pub async fn press(&self, page: &Page, action: &str, entered: &[(&str, &str)]) -> Page {
        self.press_until(page, action, entered, REDIRECT).await
    }

    pub async fn press_until(&self, page: &Page, action: &str, entered: &[(&str, &str)], stop: &str) -> Page {
        let html = page.html.replace("&#38;", "&");
        let own = html
            .split("<form")
            .find(|form| form.contains(&format!("value=\"{action}\"")))
            .unwrap_or_else(|| panic!("{page:?}"));
        let hidden =
            own.split("type=\"hidden\"").skip(1).map(|input| Vec::from_iter(input.split('"'))).map(|it| (it[1], it[3]));
        let fields = Vec::from_iter(hidden.chain([("action", action)]).chain(entered.iter().copied()));
        let target = url::Url::parse(&page.url).unwrap().join(own.split('"').nth(3).unwrap()).unwrap();
        self.go(target.into(), Some(form(&fields)), stop).await
    }
}

pub struct App {
    origin: String,
    pub registration: Value,
}

impl App {
    pub async fn register(url: &str, name: &str, method: &str) -> Self {
        Self::register_as(
            url,
            json!({ "client_name": name, "redirect_uris": [REDIRECT], "token_endpoint_auth_method": method }),
        )
        .await
    }

    pub async fn register_as(url: &str, client: Value) -> Self {
        let registration = Raw::post(&format!("{}/oauth/register", origin(url)), client).send().await.json().await;
        Self { origin: origin(url).into(), registration }
    }

    fn with(&self, usual: &[(&str, &str)], changes: &[(&str, &str)]) -> String {
        let id = ("client_id", self.registration["client_id"].as_str().unwrap());
        form(&Vec::from_iter(BTreeMap::from_iter([&[id], usual, changes].concat())))
    }

    pub fn link(&self, changes: &[(&str, &str)]) -> String {
        let usual = [
            ("response_type", "code"),
            ("redirect_uri", REDIRECT),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
        ];
        format!("{}/oauth/authorize?{}", self.origin, self.with(&usual, changes))
    }

    pub async fn code(&self, changes: &[(&str, &str)]) -> String {
        let browser = Browser::default();
        browser.press(&browser.open(&self.link(changes)).await, "allow", &[]).await.param("code")
    }

    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Value {
        Raw::post(&format!("{}/oauth/{path}", self.origin), self.with(&[], fields)).send().await.json().await
    }

    pub async fn redeem(&self, code: &str, changes: &[(&str, &str)]) -> Value {
        let usual = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", REDIRECT),
            ("code_verifier", VERIFIER),
        ];
        self.post("token", &[&usual, changes].concat()).await
    }

    pub async fn sign_in(&self, issuer: &Issuer, name: &'static str, changes: &[(&str, &str)]) -> Value {
        issuer.state().at_keyboard = Some(name);
        self.redeem(&self.code(changes).await, &[]).await
    }

    pub async fn refresh(&self, tokens: &Value) -> Value {
        self.post(
            "token",
            &[("grant_type", "refresh_token"), ("refresh_token", tokens["refresh_token"].as_str().unwrap())],
        )
        .await
    }
}

pub fn access(tokens: &Value) -> &str {
    tokens["access_token"].as_str().unwrap_or_else(|| panic!("{tokens}"))
}
