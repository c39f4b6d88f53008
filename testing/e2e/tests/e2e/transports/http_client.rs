//! The HTTP client: TLS, proxies, redirects, and servers that misbehave.

use std::sync::Arc;

use axum::response::{IntoResponse, Redirect};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::support::mock::{self, mock};
use crate::support::*;

async fn listen<F: Future<Output: Send> + Send + 'static>(each: impl Fn(TcpStream) -> F + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(each(socket));
        }
    });
    port
}

/// Puts TLS in front of a server, and returns the URL and the certificate.
pub async fn with_tls(url: &str, protocol: &str) -> (String, String) {
    behind_tls(url, protocol, rcgen::generate_simple_self_signed(["localhost".into()]).unwrap()).await
}

pub async fn behind_tls(url: &str, protocol: &str, made: rcgen::CertifiedKey<rcgen::KeyPair>) -> (String, String) {
    let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "ring is the only provider in the build")]
    let mut config =
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    config.alpn_protocols = vec![protocol.into()];
    let (acceptor, address) = (TlsAcceptor::from(Arc::new(config)), url.split('/').nth(2).unwrap().to_owned());
    let port = listen(move |socket| {
        let (accepting, address) = (acceptor.accept(socket), address.clone());
        async move { copy_bidirectional(&mut accepting.await?, &mut TcpStream::connect(address).await?).await }
    });
    (format!("https://localhost:{}/mcp", port.await), made.cert.pem())
}

/// A proxy that leads to one port, and keeps the head of each connection's first request.
async fn proxy(url: &str) -> (String, Arc<Mutex<String>>) {
    let port: u16 = url.trim_end_matches("/mcp").rsplit(':').next().unwrap().parse().unwrap();
    let heads = Arc::new(Mutex::new(String::new()));
    let log = heads.clone();
    let own = listen(move |socket| {
        let log = log.clone();
        async move {
            let (mut near, mut far, mut head) =
                (BufReader::new(socket), TcpStream::connect(("127.0.0.1", port)).await?, String::new());
            while near.read_line(&mut head).await? > 2 {}
            log.lock().push_str(&head.to_lowercase());
            match head.starts_with("CONNECT") {
                true => near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
                false => far.write_all(head.as_bytes()).await?,
            }
            copy_bidirectional(&mut near, &mut far).await
        }
    });
    (format!("http://u:p@127.0.0.1:{}", own.await), heads)
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate() {
    let served = serve(sample("sample")).await;
    for protocol in ["http/1.1", "h2"] {
        let (url, pem) = with_tls(&served.url, protocol).await;
        says(any_client().connect(Http::new(&url)).await.err().unwrap(), &["certificate", "extra_ca"]);
        for era in ERAS {
            let client =
                TestClient::connect(client(era), Http::new(&url).extra_ca(pem.replace('\n', "\r\n"))).await.unwrap();
            assert_eq!(call(client.confirm(), "pay", json!({ "id": 1 })).await, "paid 1");
        }
        says(Http::new(&url).extra_ca("no PEM").check().unwrap_err(), &["BEGIN CERTIFICATE"]);
    }
}

#[tokio::test]
async fn g12_the_gateway_takes_a_ca_and_a_proxy() {
    let served = serve(sample("sample")).await;
    let (secure, pem) = with_tls(&served.url, "h2").await;
    let (_dir, ca) = file("ca.pem", &pem);
    for (url, start) in [(&secure, "connect localhost:"), (&served.url, "post http://127.0.0.1:")] {
        let (proxy, heads) = proxy(url).await;
        let rig = gateway(&format!("{}ca = {ca:?}\nproxy = {proxy:?}", by_url("up", url))).await;
        assert_eq!(call(&*rig.connect(MODERN).await, "up__echo", json!({ "text": "x" })).await, "x");
        says(heads.lock(), &[start, "proxy-authorization: basic dtpw"]);
    }
}

#[tokio::test]
async fn the_environment_names_a_proxy_for_all_but_loopback() {
    let served = serve_with(sample("sample"), "127.0.0.1:0", |http| http.allow_host("behind.invalid")).await;
    let (proxy, heads) = proxy(&served.url).await;
    let config = "startup_wait = \"30s\"\n".to_owned()
        + &by_url("far", "http://behind.invalid/mcp")
        + &by_url("near", &served.url);
    let (_dir, path) = file("toolbus.toml", &config);
    let process = recorded(Process::new(GATEWAY).args(["serve", &path, "--stdio"]).env("HTTP_PROXY", proxy));
    let client = any_client().connect(process).await.unwrap();
    for tool in ["far__echo", "near__echo"] {
        assert_eq!(call(&client, tool, json!({ "text": "x" })).await, "x");
    }
    assert!(heads.lock().contains("behind.invalid") && !heads.lock().contains(&served.address()));
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_origin() {
    let elsewhere = mock(|_| None).await;
    let (mcp, away) =
        (toolbus::server::HttpServer::new(&sample("sample").build().await.unwrap()), elsewhere.url.clone());
    let to = |location: String| axum::routing::any(async move || Redirect::temporary(&location));
    let app = axum::Router::new()
        .route("/mcp", to("/mcp/".into()))
        .route("/away", to(away))
        .route("/loop", to("loop".into()));
    let origin = serve_app(app.route_service("/mcp/", mcp)).await;
    let connect = async |path| any_client().connect(Http::new(&format!("{origin}{path}")).header("x-key", "k")).await;
    assert_eq!(call(&connect("/mcp").await.unwrap(), "header", json!({ "name": "x-key" })).await, "k");
    says(connect("/away").await.err().unwrap(), &["redirects to", elsewhere.url.trim_end_matches("/mcp")]);
    says(connect("/loop").await.err().unwrap(), &["loop"]);
    says(connect("/other").await.err().unwrap(), &["404", "check that the URL"]);

    let away = elsewhere.url.clone();
    let sse = mock(move |_| mock::events(format!("event: endpoint\ndata: {away}\n\n"))).await;
    says(any_client().connect(Http::new(&sse.url).sse()).await.err().unwrap(), &["redirects to"]);
    assert_eq!(elsewhere.seen("server/discover").len() + elsewhere.seen("initialize").len(), 0);
}

#[tokio::test]
async fn falls_back_to_the_transport_of_2024_11_05() {
    let mcp = toolbus::server::HttpServer::new(&sample("sample").build().await.unwrap());
    let only_sse = async |request: axum::extract::Request, next: axum::middleware::Next| match request.uri().query() {
        None if request.method() == "POST" => mock::status(405).unwrap(),
        _ => next.run(request).await,
    };
    let origin =
        serve_app(axum::Router::new().route_service("/sse", mcp).layer(axum::middleware::from_fn(only_sse))).await;
    let client = TestClient::connect(any_client(), Http::new(&format!("{origin}/sse"))).await.unwrap();
    assert_eq!(call(client.confirm(), "pay", json!({ "id": 1 })).await, "paid 1");
}

#[tokio::test]
async fn s18_a_reply_without_the_response_fails_the_call_at_once() {
    let server = mock(|seen| match seen.message["params"]["name"].as_str()? {
        "cut" => mock::events("data: {\"jsonrpc\":".into()),
        "unresumable" => mock::events("id: 1\ndata:\n\n".into()),
        "page" => Some(axum::response::Html("<p>Sign in</p>").into_response()),
        "other id" => {
            Some(([("content-type", "application/json")], r#"{"jsonrpc":"2.0","id":0,"result":{}}"#).into_response())
        }
        _ => seen.result("[1]"),
    });
    let client = any_client().connect(Http::new(&server.await.url)).await.unwrap();
    for (name, kind, cause) in [
        ("cut", ErrorKind::Disconnected, "the stream ended"),
        ("unresumable", ErrorKind::Disconnected, "the stream ended"),
        ("page", ErrorKind::Protocol, "neither JSON"),
        ("other id", ErrorKind::Protocol, "not the response"),
        ("array", ErrorKind::Protocol, "refused"),
    ] {
        let error = soon(client.call_tool(name, ()).into_future()).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        says(error, &[cause]);
    }
}

#[tokio::test]
async fn a_cut_stream_is_resumed_and_the_call_is_not_sent_again() {
    let server = mock(|seen| match (&*seen.method, seen.headers.get("last-event-id").map(|id| id.as_bytes())) {
        ("tools/call", _) => mock::events(format!("id: {}\nretry: 1\ndata:\n\nid: lost\ndata: {{", seen.message["id"])),
        ("GET", Some(id)) => {
            let id = String::from_utf8_lossy(id);
            mock::events(format!("data: {{\"jsonrpc\":\"2.0\",\"id\":{id},\ndata: \"result\":{{\"content\":[]}}}}\n\n"))
        }
        _ => None,
    });
    let server = server.await;
    assert_eq!(call(&any_client().connect(Http::new(&server.url)).await.unwrap(), "one", json!({})).await, "");
    assert_eq!(server.seen("tools/call").len(), 1);
}

#[tokio::test]
async fn s6_results_are_decoded_by_their_type_and_keep_what_is_unknown() {
    let server = mock(|seen| {
        match seen.message["params"]["name"].as_str()? {
        "future type" => seen.result(json!({ "resultType": "future", "content": [] })),
        _ => seen.result(json!({ "content": [{ "type": "hologram", "x": 0.6 }, { "type": "text", "text": "t", "annotations": { "audience": ["robot"] } }], "more": 1 })),
    }
    });
    let client = any_client().connect(Http::new(&server.await.url)).await.unwrap();
    says(client.call_tool("future type", ()).await.unwrap_err(), &["type \"future\""]);
    let result = client.call_tool("future parts", ()).await.unwrap();
    assert_eq!(
        (result.text(), json!(result.content[0]), &result.extra["more"]),
        ("t".into(), json!({ "type": "hologram", "x": 0.6 }), &json!(1))
    );

    let served = serve(sample("sample")).await;
    let cannot_answer =
        any_client().capabilities(ClientCapabilities::new().elicitation(Map::new())).connect(Http::new(&served.url));
    says(cannot_answer.await.unwrap().call_tool("pay", json!({ "id": 1 })).await.unwrap_err(), &["no callback"]);
}

#[tokio::test]
async fn s13_a_slow_post_does_not_block_the_transport_of_2024_11_05() {
    let mcp = toolbus::server::HttpServer::new(&sample("sample").build().await.unwrap());
    let hold_large = async |request: axum::extract::Request, next: axum::middleware::Next| match request
        .headers()
        .get("content-length")
        .is_some_and(|length| length.len() > 3)
    {
        true => std::future::pending().await,
        false => next.run(request).await,
    };
    let origin =
        serve_app(axum::Router::new().route_service("/sse", mcp).layer(axum::middleware::from_fn(hold_large))).await;
    let client = any_client().connect(Http::new(&format!("{origin}/sse")).sse()).await.unwrap();
    tokio::select! {
        biased;
        _ = call(&client, "echo", json!({ "text": "x".repeat(2000) })) => panic!("it was not held"),
        text = soon(call(&client, "echo", json!({ "text": "quick" }))) => assert_eq!(text, "quick"),
    }
}
