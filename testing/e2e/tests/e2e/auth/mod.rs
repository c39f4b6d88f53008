//! OAuth in the client, the server and the gateway.

pub mod accounts;
mod admins;
mod applications;
mod at_rest;
pub mod browser;
mod client;
mod company;
mod gateway;
mod groups;
pub mod issuer;
mod login;
mod providers;
mod real_provider;
mod rollout;
mod server;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use toolbus::auth::{Authenticator, OAuth, ResourceServer};
use toolbus::server::HttpServer;

use crate::support::raw::Raw;
use crate::support::*;

/// Says who calls.
#[tool]
fn whoami(caller: Principal) -> String {
    caller.subject().into()
}

/// Needs a scope.
#[tool(scope = "write")]
fn write() -> &'static str {
    "written"
}

/// Exists only for some.
#[tool(allow = |caller| caller.subject() == "ada")]
fn private() -> &'static str {
    "for ada"
}

fn tools() -> Server {
    Server::new("guarded", "1.0.0").tool(whoami).tool(write).tool(private)
}

/// Serves [`tools`] behind what `auth` makes for the server's own URL, and returns that URL.
async fn guarded_by(auth: impl FnOnce(&str) -> Arc<dyn Authenticator>) -> String {
    e2e::record();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let service = HttpServer::new(&tools().build().await.unwrap()).auth(auth(&url));
    tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback_service(service)).await });
    url
}

pub async fn guarded(settings: impl FnOnce(ResourceServer) -> ResourceServer) -> String {
    guarded_by(|url| settings(ResourceServer::new(url)).build().unwrap()).await
}

/// A gateway whose config may hold `URL`, which stands for its own.
pub async fn gateway_at_known_url(config: &str) -> Rig {
    // The config needs the URL, so a relay holds the port first.
    let front = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", front.local_addr().unwrap());
    let rig = gateway(&config.replace("URL", &url)).await;
    let address = rig.url.split('/').nth(2).unwrap().to_owned();
    tokio::spawn(async move {
        while let (Ok((mut near, _)), Ok(mut far)) =
            (front.accept().await, tokio::net::TcpStream::connect(&address).await)
        {
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    Rig { url, ..rig }
}

fn raw_call(url: &str, tool: &str, token: &str) -> Raw {
    Raw::modern(url, "tools/call", json!({ "name": tool })).header("authorization", &format!("Bearer {token}"))
}

/// Follows redirects with cookies, as a browser does.
pub async fn browse(mut url: String) -> Result<()> {
    let mut cookies = BTreeMap::new();
    loop {
        let reply =
            Raw::new("GET", &url).header("cookie", &Vec::from_iter(cookies.values().cloned()).join("; ")).send().await;
        for cookie in reply.headers.get_all("set-cookie") {
            let cookie = cookie.to_str()?.split(';').next().unwrap();
            cookies.insert(cookie.split('=').next().unwrap().to_owned(), cookie.to_owned());
        }
        match reply.headers.get("location") {
            Some(next) => url = url::Url::parse(&url)?.join(next.to_str()?)?.into(),
            None if reply.status == 200 => return Ok(()),
            None => return Err(Error::msg(reply.text().await)),
        }
    }
}

fn user() -> OAuth {
    OAuth::authorization_code(browse)
}

async fn call_100_times(client: &Client, tool: &str) {
    let answers = futures_util::future::join_all((0..100).map(|_| call(client, tool, json!({})))).await;
    assert_eq!(answers, ["ada"; 100]);
}
