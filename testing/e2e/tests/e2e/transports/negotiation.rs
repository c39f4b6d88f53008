//! Finding a server's era.

use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use crate::support::mock::{self, mock};
use crate::support::*;

#[tokio::test]
async fn the_newest_shared_revision_is_spoken_or_both_offers_are_named() {
    let ranges = ["..", "2026-07-28", "2025-03-26..2025-11-25", "..2025-03-26", "2025-11-25.."]
        .map(|r| r.parse::<Versions>().unwrap());
    for theirs in ranges {
        let served = serve(sample("sample").versions(theirs)).await;
        for ours in ranges {
            let outcomes = [
                client(ours).connect(Http::new(&served.url)).await,
                client(ours).connect(Memory::new(&served.endpoint)).await,
            ];
            for outcome in outcomes {
                match ours.iter().find(|revision| theirs.contains(*revision)) {
                    Some(shared) => assert_eq!(outcome.unwrap().revision(), shared),
                    None => {
                        let message = format!("{:#}", outcome.err().unwrap());
                        says(&message, &[&format!("allows {ours}"), "`versions`"]);
                        assert!(theirs.iter().any(|revision| message.contains(revision.as_str())), "{message}");
                    }
                }
            }
        }
    }
}

#[tokio::test]
async fn s9_an_old_server_may_do_anything_with_the_probe() {
    let refuse = |code: i32| {
        format!(r#"read probe; echo '{{"jsonrpc":"2.0","id":1,"error":{{"code":{code},"message":"no"}}}}'"#)
    };
    let (dir, _) = file("other", "");
    let once =
        |name: &str, act: &str| format!("test -e {0:?} || {{ touch {0:?}; {act}; exit 1; }}", dir.path().join(name));
    for before in [
        "read probe".into(),
        refuse(-32601),
        refuse(-32602),
        refuse(-32000),
        r#"read probe; echo '{"jsonrpc":"2.0","id":1,"result":{}}'"#.into(),
        once("silent", "read probe"),
        once("loud", &refuse(-32601)),
    ] {
        let connecting = any_client()
            .probe_timeout(Duration::from_millis(500))
            .connect(script(&format!("{before}; exec \"$0\" {LEGACY}")));
        let client = soon(connecting).await.unwrap_or_else(|error| panic!("{before}: {error:#}"));
        assert_eq!((client.revision(), &*call(&client, "echo", json!({ "text": "x" })).await), (LEGACY, "x"));
    }
}

#[tokio::test]
async fn s9_a_modern_server_that_starts_slowly_is_not_taken_for_an_old_one() {
    // As `docker run` does, it takes its input before the server is there.
    let slow = script("cat | { sleep 0.6; exec \"$0\" 2026-07-28; }");
    let client = any_client().probe_timeout(Duration::from_millis(200)).connect(slow).await.unwrap();
    assert_eq!(client.revision(), MODERN);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn s9_a_process_that_is_slow_to_read_the_probe_is_started_only_once() {
    let (_dir, starts) = file("starts", "");
    let client = any_client().connect(script(&format!("echo >> {starts:?}; sleep 3.5; exec \"$0\" {MODERN}"))).await;
    assert_eq!((client.unwrap().revision(), &*std::fs::read_to_string(starts).unwrap()), (MODERN, "\n"));
}

#[tokio::test]
async fn s9_initialize_is_tried_however_the_probe_fails_and_the_next_connection_probes_again() {
    static STATUS: AtomicU16 = AtomicU16::new(0);
    let server =
        mock(|seen| mock::status(STATUS.load(Ordering::Relaxed)).filter(|_| seen.method == "server/discover")).await;
    let http = Http::new(&server.url);
    for (round, status) in [401, 403, 429, 500, 503, 400, 404, 405, 202].into_iter().enumerate() {
        STATUS.store(status, Ordering::Relaxed);
        assert_eq!(call(&any_client().connect(http.clone()).await.unwrap(), "one", json!({})).await, "one");
        assert_eq!(
            ["server/discover", "initialize"].map(|method| server.seen(method).len()),
            [round + 1; 2],
            "{status}"
        );
    }
}
