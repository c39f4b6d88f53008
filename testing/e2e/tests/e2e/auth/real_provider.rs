//! Login, call, refresh, key rotation and step-up at the gateway, with `oidc-provider` as the issuer.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;
use crate::interop::{PEERS, start};

/// Runs the whole story with the client that `connect` makes. It calls a tool, and returns the text.
async fn story<C: AsyncFnMut(&str) -> String>(connect: impl AsyncFnOnce(&str) -> C) {
    let (_provider, issuer) = start(&["node", "provider.js"]).await;
    let upstream = mock::mock(|seen| {
        let tools = json!({ "tools": [mock::tool("read"), mock::tool("write")] });
        seen.result(tools).filter(|_| seen.method == "tools/list")
    });
    let rig = gateway_at_known_url(&format!(
        "auth = {{ resource = \"URL\", issuer = {issuer:?}, scopes = [\"read\"] }}\n{}[tools.\"up/write\"]\nscopes = [\"write\"]",
        by_url("up", &upstream.await.url),
    ))
    .await;
    let grants = async |path: &str| {
        let counts = Raw::post(&format!("{issuer}{path}"), "").send().await.json().await;
        ["authorization_code", "refresh_token"].map(|grant| counts[grant].as_u64().unwrap_or(0))
    };

    let mut call = connect(&rig.url).await;
    assert_eq!(call("up__read").await, "read");
    let [logins, refreshes] = grants("/rotate").await;
    assert_eq!(logins, 1);
    // The token's 3 s, and the server's 5 s of leeway.
    tokio::time::sleep(Duration::from_secs(9)).await;
    assert_eq!(call("up__read").await, "read");
    assert_eq!(grants("/grants").await, [1, refreshes + 1]);
    assert_eq!(call("up__write").await, "write");
    assert_eq!(call("up__read").await, "read");
    assert_eq!(grants("/grants").await, [2, refreshes + 1]);
}

#[tokio::test]
#[ignore = "needs Node.js 22, with the packages that .ci/install brings"]
async fn our_client_with_100_calls_at_each_step() {
    for era in ERAS {
        story(async |url| {
            let client = client(era).connect(Http::new(url).auth(user())).await.unwrap();
            async move |tool: &str| {
                let calls = (0..100).map(|_| call(&client, tool, json!({})));
                futures_util::future::join_all(calls).await.remove(0)
            }
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs Node.js 22, with the packages that .ci/install brings"]
async fn the_official_typescript_client() {
    story(async |url| {
        let mut command = tokio::process::Command::new("node");
        command.args(["oauth-client.js", url]).current_dir(PEERS).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        async move |tool: &str| {
            let child = &mut child;
            child.stdin.as_mut().unwrap().write_all(format!("{tool}\n").as_bytes()).await.unwrap();
            soon(lines.next_line()).await.unwrap().expect("the client failed")
        }
    })
    .await;
}
