//! An authorization server that signs what a test tells it to, and fails on command.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, Uri};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::{Mutex, MutexGuard};

use crate::support::*;

pub struct Issuer {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    url: String,
    /// The last one signs.
    keys: Vec<EncodingKey>,
    /// The grant type of each token request, and the path of any other.
    seen: Vec<String>,
    /// Each code or refresh token is good once.
    pub unused: HashMap<String, String>,
    /// The headers and the form of the last token request.
    pub last_request: (HeaderMap, HashMap<String, String>),
    pub issued: Vec<String>,
    pub is_down: bool,
    /// The status and the body with which each request for a token is refused.
    pub refusal: Option<(StatusCode, &'static str)>,
    pub opaque: HashMap<String, Value>,
    pub token_endpoint: Option<String>,
    /// Changes of the metadata. A null removes a member.
    pub metadata: Value,
    /// The query of the last sign-in.
    pub last_sign_in: HashMap<String, String>,
    /// Who signs in next, if not "ada".
    pub at_keyboard: Option<&'static str>,
    /// What ID tokens say of each person. With a null, they have left.
    pub people: HashMap<&'static str, Value>,
    /// What `/userinfo` answers. Without it, that refuses the token.
    pub user_info: Option<Value>,
    /// The person and the nonce of each code or refresh token.
    owners: HashMap<String, (&'static str, Option<String>)>,
}

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn changed(mut object: Value, changes: &Value) -> Value {
    let all = object.as_object_mut().unwrap();
    all.extend(changes.as_object().cloned().unwrap_or_default());
    all.retain(|_, value| !value.is_null());
    object
}

impl Issuer {
    pub async fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let handler = move |uri: Uri, headers: HeaderMap, body: String| {
            std::future::ready(shared.lock().answer(&uri, headers, &body))
        };
        let url = serve_app(axum::Router::new().fallback(handler)).await;
        state.lock().url = url.clone();
        state.lock().add_key();
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn count(&self, what: &str) -> usize {
        self.state().seen.iter().filter(|seen| seen.ends_with(what)).count()
    }

    /// A token of "ada" for this audience, with these claims changed. A null removes one.
    pub fn token(&self, audience: &str, changes: Value) -> String {
        self.state().sign(audience, changes)
    }
}

impl State {
    pub fn add_key(&mut self) {
        self.keys.push(EncodingKey::from_ec_der(
            &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
        ));
    }

    pub fn replace_keys(&mut self) {
        self.keys.clear();
        self.add_key();
    }

    fn sign(&self, audience: &str, changes: Value) -> String {
        let claims = changed(json!({ "iss": self.url, "aud": audience, "sub": "ada", "exp": now() + 600 }), &changes);
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some((self.keys.len() - 1).to_string());
        jsonwebtoken::encode(&header, &claims, self.keys.last().unwrap()).unwrap()
    }

    fn answer(&mut self, uri: &Uri, headers: HeaderMap, body: &str) -> Response {
        let form: HashMap<_, _> =
            url::form_urlencoded::parse(uri.query().unwrap_or(body).as_bytes()).into_owned().collect();
        let field = |name: &str| form.get(name).cloned().unwrap_or_default();
        self.seen.push(form.get("grant_type").cloned().unwrap_or(uri.path().into()));
        let (at, fresh) = (|path: &str| format!("{}{path}", self.url), format!("secret-number-{}", self.seen.len()));
        let document = match uri.path() {
            _ if self.is_down => return StatusCode::BAD_GATEWAY.into_response(),
            "/.well-known/oauth-authorization-server" => changed(
                json!({
                    "issuer": self.url,
                    "authorization_endpoint": at("/authorize"),
                    "token_endpoint": self.token_endpoint.clone().unwrap_or(at("/token")),
                    "registration_endpoint": at("/register"),
                    "introspection_endpoint": at("/introspect"),
                    "jwks_uri": at("/keys"),
                    "code_challenge_methods_supported": ["S256"],
                }),
                &self.metadata,
            ),
            "/keys" => {
                let keys = self.keys.iter().enumerate().map(|(id, key)| {
                    let mut key = json!(Jwk::from_encoding_key(key, Algorithm::ES256).unwrap());
                    key["kid"] = json!(id.to_string());
                    key
                });
                json!({ "keys": Vec::from_iter(keys) })
            }
            "/userinfo" => match &self.user_info {
                Some(claims) => claims.clone(),
                None => return StatusCode::UNAUTHORIZED.into_response(),
            },
            "/register" => json!({ "client_id": "registered" }),
            "/introspect" => self.opaque.get(&field("token")).cloned().unwrap_or(json!({ "active": false })),
            "/authorize" => {
                let back = format!("{}?code={fresh}&state={}", field("redirect_uri"), field("state"));
                self.owners.insert(fresh.clone(), (self.at_keyboard.unwrap_or("ada"), form.get("nonce").cloned()));
                self.unused.insert(fresh, field("scope"));
                self.last_sign_in = form.clone();
                return axum::response::Redirect::to(&back).into_response();
            }
            "/token" if self.refusal.is_some() => return self.refusal.unwrap().into_response(),
            "/token" => {
                self.last_request = (headers, form.clone());
                let owner = self.owners.get(&(field("code") + &field("refresh_token"))).cloned();
                let (name, nonce) = owner.unwrap_or(("ada", None));
                let person = self.people.get(name).cloned().unwrap_or(json!({}));
                let (subject, scope) = match &*field("grant_type") {
                    "client_credentials" => (json!("service"), Some(field("scope"))),
                    "authorization_code" => (json!(name), self.unused.remove(&field("code"))),
                    "refresh_token" => (json!(name), self.unused.remove(&field("refresh_token"))),
                    _ => {
                        let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(
                            field("subject_token") + &field("assertion"),
                        )
                        .unwrap();
                        (claims["sub"].clone(), Some(field("scope")))
                    }
                };
                let Some(scope) = scope.filter(|_| !person.is_null()) else {
                    return (StatusCode::BAD_REQUEST, r#"{"error":"invalid_grant"}"#).into_response();
                };
                let token = self.sign(&field("resource"), json!({ "sub": subject, "scope": scope, "jti": fresh }));
                let claims = changed(json!({ "sub": name, "nonce": nonce }), &person);
                let id_token = scope.contains("openid").then(|| self.sign("toolbus", claims));
                self.owners.insert(fresh.clone(), (name, None));
                self.unused.insert(fresh.clone(), scope);
                self.issued.push(token.clone());
                let tokens = json!({ "access_token": token, "token_type": "Bearer", "refresh_token": fresh });
                changed(tokens, &json!({ "id_token": id_token }))
            }
            _ => return StatusCode::NOT_FOUND.into_response(),
        };
        document.to_string().into_response()
    }
}
