//! Retries, the breaker and the cap on concurrent calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use axum::response::IntoResponse;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;
use toolbus::{Breaker, Concurrency, Filter, Handler, Method, Payload, Retry, Snapshot};

use crate::support::mock::{self, mock};
use crate::support::*;

#[derive(Default)]
struct Counting {
    runs: AtomicU32,
    is_armed: AtomicBool,
}

#[items]
impl Counting {
    #[tool(name = "charge")]
    #[tool(name = "set", idempotent)]
    #[tool(name = "get", read_only)]
    async fn run(&self) -> String {
        format!("ran {}", self.runs.fetch_add(1, Ordering::Relaxed) + 1)
    }
}

/// A server behind a relay that, once armed, cuts the connection in place of the next tool's result.
async fn behind_a_cut(era: Revision) -> (Served, String, Arc<Counting>) {
    let counting = Arc::new(Counting::default());
    let served = serve(Server::new("counting", "1.0.0").versions(era).items(counting.clone())).await;
    let (listener, address, shared) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), served.address(), counting.clone());
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, shared) = (TcpStream::connect(&address).await.unwrap(), shared.clone());
            tokio::spawn(async move {
                let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (near.split(), far.split());
                let replies = async {
                    let mut chunk = vec![0; 1 << 16];
                    while let Ok(length @ 1..) = from_far.read(&mut chunk).await {
                        let is_result = String::from_utf8_lossy(&chunk[..length]).contains("\"ran ");
                        if (is_result && shared.is_armed.swap(false, Ordering::Relaxed))
                            || to_near.write_all(&chunk[..length]).await.is_err()
                        {
                            return;
                        }
                    }
                };
                tokio::select! {
                    () = replies => {}
                    _ = tokio::io::copy(&mut from_near, &mut to_far) => {}
                }
            });
        }
    });
    (served, url, counting)
}

/// Whether the call succeeded across a cut, and how often the tool ran.
async fn across_a_cut(client: &Client, counting: &Counting, tool: &str) -> (bool, u32) {
    counting.runs.store(0, Ordering::Relaxed);
    counting.is_armed.store(true, Ordering::Relaxed);
    (client.call_tool(tool, ()).await.is_ok(), counting.runs.load(Ordering::Relaxed))
}

const ONCE: (bool, u32) = (false, 1);
const RETRIED: (bool, u32) = (true, 2);

#[tokio::test]
async fn after_a_cut_a_client_repeats_only_what_is_declared_safe() {
    for (era, has_listed) in ERAS.into_iter().flat_map(|era| [(era, false), (era, true)]) {
        let (_served, url, counting) = behind_a_cut(era).await;
        for (retries, tool, expected) in
            [(2, "charge", ONCE), (2, "set", RETRIED), (2, "get", RETRIED), (0, "get", ONCE)]
        {
            let client = any_client().retry(Retry::new(retries)).connect(Http::new(&url)).await.unwrap();
            if has_listed {
                client.list_tools().await.unwrap();
            }
            assert_eq!(across_a_cut(&client, &counting, tool).await, expected, "{era} {tool}");
        }
    }
}

#[tokio::test]
async fn g12_the_gateway_goes_by_the_config_before_the_annotations() {
    for era in ERAS {
        let (_served, url, counting) = behind_a_cut(era).await;
        let config = [
            by_url("plain", &url),
            by_url("distrusted", &url) + "trust_annotations = false\n",
            by_url("never", &url) + "retries = 0\n",
            by_url("told", &url),
            "[tools]\n\"told/charge\".idempotent = true\n\"told/set\".idempotent = false\n\"told/gett\".idempotent = true\n".into(),
        ];
        let rig = gateway(&config.concat()).await;
        let client = rig.connect(MODERN).await;
        for (tool, expected) in [
            ("plain__charge", ONCE),
            ("plain__set", RETRIED),
            ("distrusted__set", ONCE),
            ("never__set", ONCE),
            ("told__charge", RETRIED),
            ("told__set", ONCE),
        ] {
            assert_eq!(across_a_cut(&client, &counting, tool).await, expected, "{era} {tool}");
        }
        says(logged("upstream `told`").concat(), &["has no effect", "did you mean \"get\""]);
    }
}

#[tokio::test]
async fn an_errors_wording_is_no_proof_that_the_call_did_not_run() {
    for (status, message) in [(400, "the checkout session was declined"), (404, "order not found")] {
        let server = mock(move |seen| match &*seen.method {
            "initialize" => mock::usual(seen).map(|reply| ([("mcp-session-id", "s")], reply).into_response()),
            "tools/call" => {
                let body = json!({ "jsonrpc": "2.0", "id": seen.message["id"], "error": { "code": -32000, "message": message } });
                Some((http::StatusCode::from_u16(status).unwrap(), body.to_string()).into_response())
            }
            _ => None,
        });
        let server = server.await;
        says(
            any_client().connect(Http::new(&server.url)).await.unwrap().call_tool("one", ()).await.unwrap_err(),
            &[message],
        );
        assert_eq!([server.seen("tools/call").len(), server.seen("initialize").len()], [1, 1]);
    }
}

#[tokio::test]
async fn retry_after_is_read_as_seconds_or_as_a_date() {
    for (status, header, least) in [(429, "3600", 3600), (503, "Fri, 01 Jan 2100 00:00:00 GMT", 86_400)] {
        let refuse = move || (http::StatusCode::from_u16(status).unwrap(), [("retry-after", header)]).into_response();
        let server = mock(move |seen| (seen.method == "resources/read").then(refuse)).await;
        let error =
            any_client().connect(Http::new(&server.url)).await.unwrap().read_resource("a://b").await.unwrap_err();
        assert_eq!((error.retry_after().unwrap().as_secs(), server.seen("resources/read").len()), (least, 1));
    }
}

/// Fails with each of its errors in turn, and then succeeds.
struct Failing(parking_lot::Mutex<std::vec::IntoIter<Error>>);

impl Handler for Failing {
    fn call(&self, _: Request) -> toolbus::BoxFuture<'_, Result<Payload>> {
        Box::pin(std::future::ready(self.0.lock().next().map_or(Ok(Payload::default()), Err)))
    }
}

fn failing(errors: Vec<Error>) -> Next {
    Next::new(Arc::new(Failing(errors.into_iter().into())))
}

fn request(snapshot: Snapshot) -> Request {
    Request::new(Method::CallTool, Payload::default(), snapshot.into())
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_heed_a_hint_and_stay_inside_the_budget() {
    let (unsent, busy) =
        (Error::new(ErrorKind::Unavailable, "down"), |seconds| Error::overloaded("busy", Duration::from_secs(seconds)));
    for (errors, budget, succeeds, millis) in [
        (vec![unsent.clone(); 2], 60, true, 225..=302),
        (vec![unsent; 3], 60, false, 225..=302),
        (vec![busy(3)], 60, true, 3075..=3101),
        (vec![busy(3)], 3, false, 0..=0),
        (vec![busy(11)], 60, false, 0..=0),
        (vec![Error::new(ErrorKind::Timeout, "late")], 60, false, 0..=0),
    ] {
        let (began, snapshot) = (Instant::now(), Snapshot::default().with_budget(Duration::from_secs(budget)));
        assert_eq!(Retry::default().call(request(snapshot), failing(errors)).await.is_ok(), succeeds);
        assert!(millis.contains(&began.elapsed().as_millis()), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_opens_on_failures_in_a_row_and_tries_again_after_its_cooldown() {
    let (cut, refused) =
        (Error::new(ErrorKind::Disconnected, "cut"), Error::from_rpc(toolbus::toolkit::RpcError::new(1, "no")));
    let breaker = Breaker::new(2, Duration::from_secs(5));
    let next = failing(vec![cut.clone(), refused, cut.clone(), cut.clone(), cut]);
    let attempt = async || {
        breaker
            .call(request(Snapshot::default()), next.clone())
            .await
            .err()
            .map(|error| (error.kind(), error.retry_after()))
    };
    for is_open in [false, false, false, true] {
        assert_eq!((attempt().await.unwrap().1, breaker.is_open()), (None, is_open));
    }
    for trial in [Some((ErrorKind::Disconnected, None)), None] {
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert_eq!(attempt().await, Some((ErrorKind::Overloaded, Some(Duration::from_secs(3)))));
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_eq!(attempt().await, trial);
    }
    assert!(!breaker.is_open());
}

#[tokio::test]
async fn g12_overload_is_refused_with_a_hint_and_only_for_that_upstream() {
    let (served, broken) =
        (serve(sample("sample")).await, mock(|seen| mock::status(502).filter(|_| seen.method == "tools/call")).await);
    let config = [
        by_url("narrow", &served.url) + "max_concurrent = 1\n",
        by_url("broken", &broken.url) + "breaker_failures = 2\nbreaker_cooldown = \"1h\"\n",
        by_url("wide", &served.url),
    ];
    let rig = gateway(&config.concat()).await;
    for era in ERAS {
        let client = client(era).retry(Retry::new(0)).connect(Http::new(&rig.url)).await.unwrap();
        let id = u32::from(era == MODERN);
        let held = tokio::spawn(client.call_tool("narrow__hold", json!({ "id": id })).into_future());
        call(&client, "wide__journal", json!({ "until": format!("holding {id}") })).await;
        let error = client.call_tool("narrow__echo", json!({ "text": "" })).await.unwrap_err();
        assert_eq!((error.kind(), error.retry_after()), (ErrorKind::Overloaded, Some(Duration::from_secs(1))));
        says(error, &["upstream `narrow`", "max_concurrent", "try again in 1s"]);
        call(&client, "wide__write", json!({ "entry": format!("release {id}") })).await;
        held.await.unwrap().unwrap();
    }
    let client = rig.connect(MODERN).await;
    for kind in [ErrorKind::Internal, ErrorKind::Internal, ErrorKind::Overloaded] {
        let error = client.call_tool("broken__one", ()).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.retry_after() > Some(Duration::from_secs(3000))),
            (kind, kind == ErrorKind::Overloaded)
        );
    }
    assert_eq!(broken.seen("tools/call").len(), 2);
}

#[tokio::test]
async fn a_tool_that_ran_never_passes_on_a_refusal_as_its_own() {
    #[tool]
    async fn nested(inner: State<Client>) -> Result<()> {
        inner.call_tool("echo", ()).await.map(drop)
    }
    let full = Memory::new(&sample("inner").build().await.unwrap());
    let inner = any_client().filter(Concurrency::new(0)).connect(full).await.unwrap();
    let client = test_client(sample("outer").state(inner).tool(nested), MODERN).await;
    assert!(client.call_tool("nested", ()).await.unwrap().failed());
}
