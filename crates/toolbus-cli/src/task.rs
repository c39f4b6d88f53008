//! `toolbus task`.

use std::path::PathBuf;

use toolbus::auth::{FileStore, OAuth};
use toolbus::client::{Client, TaskHandle};
use toolbus::transport::Http;
use toolbus::types::{CallToolResult, Task as Shown};
use toolbus::{Error, ErrorKind, Json, Result};

use crate::{plain, print, say};

#[derive(clap::Args)]
#[command(
    after_help = "A task is its caller's alone. The token is TOOLBUS_TOKEN, or else the one that `toolbus login` saved.
It exits with 1 if the task has failed or was cancelled, or its tool reports a failure.

Examples:
  toolbus task get http://127.0.0.1:8080/mcp 6f1c…
  toolbus task wait http://127.0.0.1:8080/mcp 6f1c… --json > result.json"
)]
pub(crate) struct Task {
    /// What to do
    action: Action,
    /// The MCP server's URL
    url: String,
    /// The task's id
    #[arg(allow_hyphen_values = true)]
    id: String,
    /// Print the task or its result as JSON
    #[arg(long)]
    json: bool,
    /// A PEM file of certificates to trust besides the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Show how it is doing, and its result if it has one
    Get,
    /// Wait until it ends, and print its result
    Wait,
    /// Stop it
    Cancel,
}

impl Task {
    pub async fn run(self) -> Result<()> {
        let client = self.connect().await?;
        let task = client.task(&self.id);
        let outcome = match self.action {
            Action::Get => self.get(&task).await,
            Action::Wait => self.wait(&task).await,
            Action::Cancel => self.cancel(&task).await,
        };
        client.close().await;
        outcome
    }

    async fn connect(&self) -> Result<Client> {
        let ca = self.ca.as_deref().map(crate::read_file).transpose()?;
        let http = ca.iter().fold(Http::new(&self.url), |http, pem| http.extra_ca(pem.clone()));
        let connect = |http| Client::builder("toolbus", env!("CARGO_PKG_VERSION")).connect(http);
        if let Ok(token) = std::env::var("TOOLBUS_TOKEN") {
            return connect(http.header("authorization", &format!("Bearer {}", token.trim()))).await;
        }
        let saved = FileStore::for_user().map(|store| ca.into_iter().fold(OAuth::saved(store), OAuth::extra_ca));
        connect(saved.into_iter().fold(http, Http::auth)).await.map_err(|error| match error.kind() {
            ErrorKind::Unauthorized => error.context("set TOOLBUS_TOKEN to the caller's key, or run `toolbus login`"),
            _ => error,
        })
    }

    async fn get(&self, task: &TaskHandle) -> Result<()> {
        let shown = task.get().await?;
        self.show(&shown)?;
        match shown.result {
            Some(result) if !self.json => self.conclude(&result.decode()?),
            Some(result) => failure(&result.decode()?),
            None if shown.status.is_final() => Err(Error::msg(format!("the task is {}", shown.status))),
            None => Ok(()),
        }
    }

    async fn wait(&self, task: &TaskHandle) -> Result<()> {
        let waiting = task.wait().on_progress(|update| {
            let total = update.total.map_or(String::new(), |total| format!(" of {total}"));
            say(&format!("{}{total} {}\n", update.progress, plain(&update.message.unwrap_or_default())));
        });
        match waiting.await {
            Err(error) if error.kind() == ErrorKind::MissingCapability && error.remote_code().is_none() => {
                self.show(&task.get().await?)?;
                Err(Error::msg("the task waits for an answer; give it in the client that made the call"))
            }
            outcome => self.conclude(&outcome?),
        }
    }

    async fn cancel(&self, task: &TaskHandle) -> Result<()> {
        task.cancel().await?;
        self.show(&task.get().await?)
    }

    fn show(&self, task: &Shown) -> Result<()> {
        if self.json {
            print(Json::encode(task)?.text());
            return Ok(());
        }
        let message = task.status_message.as_ref().map_or(String::new(), |message| format!(": {message}"));
        print(&plain(&format!("{} since {}{message}", task.status, task.last_updated_at)));
        for question in task.input_requests.iter().flat_map(|all| all.values()) {
            let params = question.params.as_ref().and_then(|params| params.to_object().ok()).unwrap_or_default();
            print(&plain(&format!(
                "it asks: {}",
                params.get_str("message").unwrap_or(question.method.as_str().into())
            )));
        }
        Ok(())
    }

    fn conclude(&self, result: &CallToolResult) -> Result<()> {
        print(&if self.json { Json::encode(result)?.to_string() } else { plain(&result.text()) });
        failure(result)
    }
}

fn failure(result: &CallToolResult) -> Result<()> {
    if result.failed() { Err(Error::msg("the tool has reported a failure")) } else { Ok(()) }
}
