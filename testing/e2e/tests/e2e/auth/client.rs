//! The OAuth client. The conformance suite covers discovery, registration and the extensions.

use std::os::unix::fs::PermissionsExt;

use axum::response::{IntoResponse, Redirect};
use base64::prelude::*;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use toolbus::auth::{Credentials, FileStore};
use toolbus::{BoxFuture, ErrorKind};

use super::issuer::Issuer;
use super::*;
use crate::support::mock::mock;

/// Refuses the tokens that a test has put in the list.
struct Expiring(Arc<dyn Authenticator>, Arc<Mutex<Vec<String>>>);

impl Authenticator for Expiring {
    fn authenticate<'a>(&'a self, headers: &'a HeaderMap) -> BoxFuture<'a, Result<Option<Principal>>> {
        Box::pin(async {
            let caller = self.0.authenticate(headers).await?;
            let has_expired = self.1.lock().iter().any(|token| Some(&**token) == caller.as_ref().unwrap().token());
            if has_expired { Err(Error::new(ErrorKind::Unauthorized, "expired")) } else { Ok(caller) }
        })
    }

    fn challenge(&self, error: Option<&str>, scope: Option<&str>) -> HeaderValue {
        self.0.challenge(error, scope)
    }

    fn document(&self, path: &str) -> Option<String> {
        self.0.document(path)
    }

    fn host(&self) -> &str {
        self.0.host()
    }
}

async fn connect(url: &str, era: Revision, oauth: OAuth) -> Result<Client> {
    client(era).connect(Http::new(url).auth(oauth)).await
}

#[tokio::test]
async fn s19_many_calls_and_clients_with_an_expired_token_cause_one_refresh() {
    for era in ERAS {
        let (issuer, expired, dir) =
            (Issuer::start().await, Arc::new(Mutex::new(Vec::new())), tempfile::tempdir().unwrap());
        let auth = |url: &str| ResourceServer::new(url).issuer(&issuer.url).build().unwrap();
        let url = guarded_by(|url| Arc::new(Expiring(auth(url), expired.clone()))).await;
        let first = connect(&url, era, user().store(FileStore::new(dir.path()))).await.unwrap();
        let second = connect(&url, era, OAuth::saved(FileStore::new(dir.path()))).await.unwrap();
        for round in 1..=2 {
            *expired.lock() = issuer.state().issued.clone();
            tokio::join!(call_100_times(&first, "whoami"), call_100_times(&second, "whoami"));
            assert_eq!((issuer.count("refresh_token"), issuer.count("/authorize")), (round, 1));
        }
    }
}

#[tokio::test]
async fn a_missing_scope_is_asked_for_once() {
    let issuer = Issuer::start().await;
    let url = guarded(|auth| auth.issuer(&issuer.url).scope("read")).await;
    for (round, era) in (1..).zip(ERAS) {
        let client = connect(&url, era, user()).await.unwrap();
        for (tool, expected) in [("whoami", "ada"), ("write", "written"), ("write", "written"), ("whoami", "ada")] {
            assert_eq!(call(&client, tool, json!({})).await, expected);
        }
        assert_eq!(issuer.count("/authorize"), 2 * round);
    }
}

#[tokio::test]
async fn saved_tokens_are_private_and_versioned() {
    let (issuer, dir) = (Issuer::start().await, tempfile::tempdir().unwrap());
    let (url, dir) = (guarded(|auth| auth.issuer(&issuer.url)).await, dir.path().join("tokens"));
    let saved = async || connect(&url, MODERN, OAuth::saved(FileStore::new(&dir))).await;
    says(saved().await.err().unwrap(), &[&format!("run `toolbus login {url}`")]);
    connect(&url, MODERN, user().store(FileStore::new(&dir))).await.unwrap();
    assert_eq!(call(&saved().await.unwrap(), "whoami", json!({})).await, "ada");

    let mut files = std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|path| path.extension().unwrap() == "json").unwrap();
    assert_eq!([&dir, &file].map(|path| path.metadata().unwrap().permissions().mode() & 0o777), [0o700, 0o600]);
    let newer = std::fs::read_to_string(&file).unwrap().replace("\"version\": 1", "\"version\": 2");
    std::fs::write(&file, &newer).unwrap();
    says(saved().await.err().unwrap(), &["from a newer toolbus"]);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), newer);
}

#[tokio::test]
async fn v1_saved_tokens_open_and_refresh() {
    let (issuer, dir) = (Issuer::start().await, tempfile::tempdir().unwrap());
    let url = guarded(|auth| auth.issuer(&issuer.url)).await;
    let text = String::from_utf8(fixture("v1/tokens.json")).unwrap();
    let text = text.replace("https://login.example.com", &issuer.url).replace("https://example.com/mcp", &url);
    let name = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&issuer.url));
    std::fs::write(dir.path().join(format!("{name}.json")), text).unwrap();
    issuer.state().unused.insert("stored-refresh-token".into(), "write".into());

    let client = connect(&url, MODERN, OAuth::saved(FileStore::new(dir.path()))).await.unwrap();
    assert_eq!(call(&client, "write", json!({})).await, "written");
    let (headers, form) = issuer.state().last_request.clone();
    assert_eq!((&*form["client_id"], headers.contains_key("dpop")), ("registered", true));
}

#[tokio::test]
async fn credentials_follow_no_redirect_to_another_origin() {
    let (issuer, elsewhere) = (Issuer::start().await, mock(|_| None).await);
    let target = elsewhere.url.clone();
    let redirecting = mock(move |_| Some(Redirect::temporary(&target).into_response())).await;
    issuer.state().token_endpoint = Some(redirecting.url.clone());
    let url = guarded(|auth| auth.issuer(&issuer.url)).await;
    let service = OAuth::client_credentials(Credentials::secret("id", "secret"));
    says(connect(&url, MODERN, service.clone()).await.err().unwrap(), &["`OAuth::issuer`"]);
    assert!(connect(&url, MODERN, service.issuer(&issuer.url)).await.is_err());
    assert!(client(LEGACY).connect(bearing(&redirecting.url, "token")).await.is_err());
    assert_eq!([&redirecting, &elsewhere].map(|one| one.seen("POST").len() + one.seen("initialize").len()), [2, 0]);
}

#[tokio::test]
async fn a_request_that_must_stay_public_reaches_no_private_address() {
    let listener = mock(|_| None).await;
    for url in [listener.url.clone(), listener.url.replace("127.0.0.1", "localhost")] {
        let request = http::Request::get(&url).body(Default::default()).unwrap();
        let outcome = toolbus::toolkit::WebClient::default().public_only().send(request, 1024).await;
        says(outcome.unwrap_err(), &["private address", "allow_private"]);
        says(any_client().connect(Http::new(&url).public_only()).await.err().unwrap(), &["private address"]);
    }
    assert!(listener.seen("GET").is_empty());
}
