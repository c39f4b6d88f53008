//! Testing a server in memory, through the real codec, in each era.
//!
//! ```
//! use toolbus::prelude::*;
//! use toolbus::testing::{ERAS, TestClient};
//!
//! /// Delete all drafts.
//! #[tool(destructive)]
//! async fn wipe(ask: Ask) -> Result<&'static str> {
//!     ask.confirm("Delete all drafts?").await?;
//!     Ok("Deleted.")
//! }
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! for era in ERAS {
//!     let client = TestClient::new(Server::new("drafts", "1.0.0").tool(wipe), era).await?;
//!     assert!(client.decline().call_tool("wipe", ()).await?.failed());
//!     assert_eq!(client.confirm().call_tool("wipe", ()).await?.text(), "Deleted.");
//!     assert_eq!(client.questions()[0].message, "Delete all drafts?");
//! }
//! # Ok(()) }
//! ```

use std::collections::VecDeque;
use std::future::ready;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::client::{Client, ClientBuilder};
use crate::server::Server;
use crate::transport::{Memory, Transport};
use crate::types::*;
use crate::{Error, ErrorKind, Next, Result, Revision};

/// The newest legacy revision and the newest stateless one. Run a test with both.
///
/// ```
/// # use toolbus::testing::ERAS;
/// assert_eq!(ERAS.map(|era| era.is_legacy()), [true, false]);
/// ```
pub const ERAS: [Revision; 2] = [Revision::V2025_11_25, Revision::LATEST];

/// A [`Client`] that answers from a script, and records what it is asked and told.
///
/// Answers are used in the order in which they were added. A question that finds none makes its
/// call return an `Err` that quotes it.
///
/// ```
/// # use toolbus::{Revision, prelude::*, server::ToolDef, testing::TestClient};
/// # #[tokio::main] async fn main() -> Result<()> {
/// let server = Server::new("demo", "1.0.0").tool(ToolDef::new("ping", || async { Ok("pong") }));
/// let client = TestClient::new(server, Revision::LATEST).await?;
/// assert_eq!(client.call_tool("ping", ()).await?.text(), "pong");
/// assert!(client.questions().is_empty());
/// # Ok(()) }
/// ```
pub struct TestClient {
    client: Client,
    script: Arc<Mutex<Script>>,
    /// The name of each function that has run, if the server is this client's own.
    runs: Option<Arc<Mutex<Vec<String>>>>,
}

toolbus_protocol::opaque_debug!(TestClient);

#[derive(Default)]
struct Script {
    answers: VecDeque<ElicitResult>,
    samples: VecDeque<SampleResult>,
    questions: Vec<ElicitParams>,
    sample_requests: Vec<SampleParams>,
    logs: Vec<LogMessage>,
    unscripted: Option<Error>,
}

impl Script {
    fn lacks(&mut self, what: &str) -> Error {
        self.unscripted
            .insert(Error::new(ErrorKind::Setup, format!("the test has scripted no answer to {what}")))
            .clone()
    }
}

impl TestClient {
    /// Builds the server, and connects to it in this revision as the anonymous caller.
    pub async fn new(server: Server, revision: Revision) -> Result<Self> {
        let builder = Client::builder("test-client", env!("CARGO_PKG_VERSION")).versions(revision);
        let runs = Arc::<Mutex<Vec<String>>>::default();
        let noted = runs.clone();
        let server = server.on_run(move |request| noted.lock().extend(request.target().map(String::from)));
        Ok(Self { runs: Some(runs), ..Self::connect(builder, Memory::new(&server.build().await?)).await? })
    }

    /// Connects with settings of your own, such as roots, or over another transport, such as a
    /// [`Memory`] with a principal. The script takes the place of the builder's callbacks and capabilities.
    pub async fn connect(builder: ClientBuilder, transport: impl Transport) -> Result<Self> {
        let script = Arc::new(Mutex::new(Script::default()));
        let (asked, sampled, told) = (script.clone(), script.clone(), script.clone());
        let options = |names: &[&str]| Map::from_iter(names.iter().map(|name| (name.to_string(), json!({}))));
        let checked = script.clone();
        let builder = builder
            .capabilities(
                ClientCapabilities::new().elicitation(options(&["form", "url"])).sampling(options(&["tools"])),
            )
            .on_elicit(move |question| {
                let mut script = asked.lock();
                let answer = script.answers.pop_front().ok_or_else(|| script.lacks(&format!("{:?}", question.message)));
                script.questions.push(question);
                ready(answer)
            })
            .on_sample(move |request| {
                let mut script = sampled.lock();
                script.sample_requests.push(request);
                ready(script.samples.pop_front().ok_or_else(|| script.lacks("a request to the model")))
            })
            // A legacy server would turn the error into the tool's, and a test could pass on that.
            .filter(move |request, next: Next| {
                let script = checked.clone();
                async move {
                    script.lock().unscripted = None;
                    let outcome = next.run(request).await;
                    script.lock().unscripted.take().map_or(outcome, Err)
                }
            })
            .on_log(LogLevel::Debug, move |message| told.lock().logs.push(message));
        Ok(Self { client: builder.connect(transport).await?, script, runs: None })
    }

    /// Says yes to the next [`Ask::confirm`](crate::server::Ask::confirm).
    pub fn confirm(&self) -> &Self {
        self.fill(json!({ "confirm": true }))
    }

    /// Declines the next question.
    pub fn decline(&self) -> &Self {
        self.answer(ElicitResult::decline())
    }

    /// Accepts the next form with these fields.
    pub fn fill(&self, fields: Value) -> &Self {
        self.answer(ElicitResult::accept(fields))
    }

    /// Gives the next question this answer.
    pub fn answer(&self, answer: ElicitResult) -> &Self {
        self.script.lock().answers.push_back(answer);
        self
    }

    /// Gives the next request to the model this result.
    pub fn sample(&self, result: SampleResult) -> &Self {
        self.script.lock().samples.push_back(result);
        self
    }

    /// How often the body of this tool or prompt has started. It panics unless the client is from [`TestClient::new`].
    pub fn runs(&self, name: &str) -> usize {
        let runs = self.runs.as_ref().expect("only a client from `TestClient::new` sees into its server");
        runs.lock().iter().filter(|run| *run == name).count()
    }

    /// The questions so far.
    pub fn questions(&self) -> Vec<ElicitParams> {
        self.script.lock().questions.clone()
    }

    /// The requests to the model so far.
    pub fn sample_requests(&self) -> Vec<SampleParams> {
        self.script.lock().sample_requests.clone()
    }

    /// The log messages so far, of every level.
    pub fn logs(&self) -> Vec<LogMessage> {
        self.script.lock().logs.clone()
    }
}

impl Deref for TestClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
