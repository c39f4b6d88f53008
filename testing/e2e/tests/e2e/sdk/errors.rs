//! Errors on their way through filters to the caller.

use std::sync::Arc;

use anyhow::Context as _;
use parking_lot::Mutex;
use toolbus::{Filter, Method};

use crate::support::*;

#[items]
mod failing {
    use super::*;

    #[tool]
    async fn query() -> anyhow::Result<()> {
        Err(std::io::Error::other("no table named corporate_users")).context("the query failed")
    }

    #[tool]
    async fn refuse() -> Result<()> {
        Err(Error::msg("pick another day"))
    }

    #[tool]
    async fn panic_async() {
        panic!("hunter4");
    }

    #[tool]
    fn panic_sync() {
        panic!("hunter4");
    }
}

fn server() -> Server {
    sample("sample").items(failing::items())
}

#[tokio::test]
async fn a_model_reads_the_real_message_unless_it_is_masked() {
    for era in ERAS {
        let (open, masked) = (test_client(server(), era).await, test_client(server().mask_errors(), era).await);
        let result = open.call_tool("query", ()).await.unwrap();
        assert_eq!((result.failed(), &*result.text()), (true, "the query failed: no table named corporate_users"));
        let text = masked.call_tool("query", ()).await.unwrap().text();
        assert!(!text.contains("corporate"), "{text}");
        says(logged(text.rsplit(' ').next().unwrap()).concat(), &["corporate_users"]);
        assert_eq!(masked.call_tool("refuse", ()).await.unwrap().text(), "pick another day");

        let unknown = open.call_tool("qeury", ()).await.unwrap_err();
        assert_eq!(unknown.remote_code(), Some(-32602));
        says(unknown, &["did you mean \"query\""]);
    }
}

#[tokio::test]
async fn a_panic_fails_its_own_call_and_tells_nothing() {
    for era in ERAS {
        let client = test_client(server(), era).await;
        for tool in ["panic_async", "panic_sync"] {
            assert_eq!(
                client.call_tool(tool, ()).await.unwrap_err().to_string(),
                "the handler failed; the server's log has the details"
            );
            assert_eq!(call(&client, "echo", json!({ "text": "x" })).await, "x");
        }
    }
}

#[tokio::test]
async fn filters_run_in_order_on_both_sides_and_see_the_typed_error() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let note = |name: &'static str| {
        let seen = seen.clone();
        move |request, next: Next| {
            let seen = seen.clone();
            async move {
                let outcome = next.run(request).await;
                seen.lock().push((name, outcome.as_ref().err().map(Error::kind)));
                outcome
            }
        }
    };
    fn explain() -> impl Filter {
        async |request, next: Next| {
            let hint = |error: Error| {
                error.downcast_ref::<std::io::Error>().map_or(error.clone(), |_| Error::msg("try `users`"))
            };
            next.run(request).await.map_err(hint)
        }
    }
    let server =
        server().filter_method(Method::CallTool, note("outer")).filter(explain()).filter_tool("query", note("inner"));
    let builder = client(MODERN).filter(note("client")).filter_tool("echo", note("client echo"));
    let client = builder.connect(Memory::new(&server.build().await.unwrap())).await.unwrap();

    assert_eq!(client.call_tool("query", ()).await.unwrap().text(), "try `users`");
    assert_eq!(
        seen.lock().split_off(0),
        [("inner", Some(ErrorKind::Unexpected)), ("outer", Some(ErrorKind::Failed)), ("client", None)]
    );
    client.call_tool("echo", ()).await.unwrap();
    assert_eq!(
        seen.lock().split_off(0),
        [("outer", Some(ErrorKind::InvalidArguments)), ("client echo", None), ("client", None)]
    );
    client.call_tool("panic_sync", ()).await.unwrap_err();
    assert_eq!(seen.lock().split_off(0), [("outer", Some(ErrorKind::Internal)), ("client", Some(ErrorKind::Internal))]);
    client.list_tools().await.unwrap();
    assert_eq!(*seen.lock(), [("client", None)]);
}
