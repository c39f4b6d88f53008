//! Tasks with the official TypeScript SDK.

use super::*;
use crate::interop::{EVERYTHING, PEERS};

const RESEARCH: &str = "simulate-research-query";

fn clarifying(versions: impl Into<Versions>) -> toolbus::client::ClientBuilder {
    client(versions)
        .on_elicit(|_| async { Ok(ElicitResult::accept(json!({ "interpretation": "snake", "name": "Ada" }))) })
}

fn query() -> Value {
    json!({ "topic": "python", "ambiguous": true })
}

#[tokio::test]
#[ignore = "needs Node.js 22, with the packages that .ci/install brings"]
async fn the_official_client_runs_a_2025_11_25_task() {
    let site = Site::new();
    let served = serve(site.server()).await;
    let rig = gateway(&format!("{}prefix = \"\"\n", by_url("up", &served.url))).await;
    for (url, how) in [(&served.url, "at once"), (&served.url, "as a task"), (&rig.url, "as a task")] {
        let mut command = Command::new("node");
        let output = soon(command.args(["task-client.js", url, how]).current_dir(PEERS).kill_on_drop(true).output())
            .await
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let printed = String::from_utf8(output.stdout).unwrap();
        says(printed, &["taskCreated working", &format!("answered {how}"), "result paid 1", "cancelled"]);
    }
    assert_eq!(site.journal.count("paid 1"), 3);
}

#[tokio::test]
#[ignore = "needs Node.js 22, with the packages that .ci/install brings"]
async fn server_everything_researches_for_our_client_and_through_the_gateway() {
    let (_http, http) =
        crate::interop::start(&["node", "--import", "./loopback.js", EVERYTHING, "streamableHttp"]).await;
    let (url, path) = (format!("{http}/mcp"), format!("{PEERS}/{EVERYTHING}"));
    let stdio = format!("[upstreams.stdio]\ncommand = \"node\"\nargs = [{path:?}, \"stdio\"]\n");
    let rig = gateway(&(by_url("http", &url) + &stdio)).await;
    let research = async |client: Result<Client>, tool: &str| {
        says(text_of(&start(&client.unwrap(), tool, query()).await).await, &["Research Report: python (snake)"]);
    };
    let direct = clarifying(Versions::default()).connect(Process::new("node").args([&*path, "stdio"])).await;
    let (over_http, over_stdio) = (format!("http__{RESEARCH}"), format!("stdio__{RESEARCH}"));
    let waiting = async {
        let old = clarifying(Revision::V2025_06_18).connect(Http::new(&rig.url)).await.unwrap();
        says(call(&old, &over_http, query()).await, &["python (snake)"]);
    };
    let answering = async {
        let client = clarifying(Versions::default()).connect(Http::new(&url)).await.unwrap();
        says(call(&client, "trigger-elicitation-request-async", json!({})).await, &["[COMPLETED]", "Ada"]);
    };
    tokio::join!(
        research(direct, RESEARCH),
        research(clarifying(Versions::default()).connect(Http::new(&url)).await, RESEARCH),
        research(clarifying(MODERN).connect(Http::new(&rig.url)).await, &over_http),
        research(clarifying(MODERN).connect(Http::new(&rig.url)).await, &over_stdio),
        research(clarifying(LEGACY).connect(Http::new(&rig.url)).await, &over_stdio),
        waiting,
        answering,
    );
    rig.gateway.stop().await;
}
