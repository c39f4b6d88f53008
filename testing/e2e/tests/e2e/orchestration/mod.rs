//! Composite tools, confirmations and approvals, and upstreams that a registry brings.

mod approvals;
mod composites;
mod confirmations;
mod copying;
mod durable;
mod interruptions;
mod kills;
mod ledger;
mod registry;
mod revocation;
mod stored;
mod waiting;

use e2e::Journal;
use tempfile::TempDir;

use crate::support::daemons::steady_port;
use crate::support::raw::Raw;
use crate::support::stores::{Postgres, Redis};
use crate::support::tasks::*;
use crate::support::*;

struct Shop(Journal);

#[items]
impl Shop {
    /// Notes "did NAME", and fails if the name is "bad".
    #[tool]
    #[tool(name = "redo", idempotent)]
    async fn act(&self, name: String, #[arg(default)] waits_for: String, progress: Progress) -> Result<String> {
        self.0.note(&format!("did {name}"));
        if !waits_for.is_empty() {
            progress.report(1, 2);
            self.0.until(&waits_for, 1).await;
        }
        if name == "bad" { Err(Error::msg("out of paper")) } else { Ok(name) }
    }

    #[tool(read_only)]
    async fn mirror(value: Value) -> Value {
        json!({ "value": value })
    }

    #[tool(destructive)]
    async fn pay(&self, id: u32, ask: Ask) -> Result<String> {
        ask.confirm(format!("Pay {id}?")).await?;
        self.0.note(&format!("paid {id}"));
        Ok(format!("paid {id}"))
    }
}

/// The shop on HTTP, and a folder for a gateway's files.
struct Site {
    dir: TempDir,
    journal: Journal,
    served: Served,
}

impl Site {
    async fn new(era: Revision) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal(dir.path().join("journal"));
        // The stored fixtures hold a question of this server.
        let shop = Server::new("shop", "1").secret("the secret of the shop").items(Shop(journal.clone()));
        let lasting = limits(|it| it.input_timeout = stored::CENTURY);
        Self { served: serve(shop.limits(lasting).versions(era)).await, dir, journal }
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).to_str().unwrap().into()
    }

    /// With an audit log, and the shop as `up`.
    fn config(&self, more: &str) -> String {
        format!("audit.file = {:?}\n{}{more}", self.path("audit"), by_url("up", &self.served.url))
    }

    /// The path of such a config, for a process that may be killed.
    fn file(&self, name: &str, store: &str, more: &str) -> String {
        let head = format!("store = {store:?}\nstartup_wait = \"30s\"\nlimits.lease = \"2s\"\n");
        std::fs::write(self.path(name), head + &self.config(more)).unwrap();
        self.path(name)
    }

    /// The audit records, once one has this text.
    async fn audit(&self, last: &str) -> Vec<Value> {
        let text = || std::fs::read_to_string(self.path("audit")).unwrap();
        eventually(async || text().contains(last)).await;
        text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

async fn refused(client: &Client, tool: &str, arguments: Value) -> String {
    let result = soon(client.call_tool(tool, arguments).into_future()).await.unwrap();
    assert!(result.failed(), "{tool}: {}", result.text());
    result.text()
}

async fn data(client: &Client, tool: &str, arguments: Value) -> Value {
    serde_json::from_str(&soon(call(client, tool, arguments)).await).unwrap()
}

/// A composite named `all`.
fn composite(body: &str) -> String {
    format!("[composites.all]\ndescription = \"All\"\n{body}\n")
}
