//! `toolbus task`.

use toolbus::client::TaskHandle;
use toolbus::types::Task as Shown;
use toolbus::{Error, ErrorKind, Json, Payload, Result};

use super::content::Saving;
use super::progress::Progress;
use super::questions::Answers;
use super::{Target, help};
use crate::misuse;
use crate::terminal::{print, print_json};

#[derive(clap::Args)]
#[command(
    override_usage = "toolbus task [OPTIONS] <get|wait|cancel> TARGET ID",
    after_help = format!("Only the caller who started a task can reach it. The command fails if the task has failed or was cancelled.

{}", help("  toolbus task get http://127.0.0.1:8080/mcp 6f1c…
  toolbus task wait http://127.0.0.1:8080/mcp 6f1c… --json > result.json"))
)]
pub(crate) struct Task {
    /// What to do
    action: Action,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    answers: Answers,
    #[command(flatten)]
    saving: Saving,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Show its status, and its result if it has one
    Get,
    /// Wait until it ends, answer its questions, and print its result
    Wait,
    /// Stop it
    Cancel,
}

impl Task {
    pub async fn run(self) -> Result<()> {
        let (place, [id]) = self.target.split("task get TARGET ID")? else {
            return Err(misuse("name one task by its id, which `toolbus call --detach` prints"));
        };
        let work = async |client: &toolbus::client::Client| match (self.action, client.task(id)) {
            (Action::Get, task) => self.get(&task).await,
            (Action::Wait, task) => self.wait(&task).await,
            (Action::Cancel, task) => {
                task.cancel().await?;
                self.show(&task.get().await?)
            }
        };
        self.target.run(&place, self.answers.attach(self.target.builder()), None, work).await
    }

    async fn get(&self, task: &TaskHandle) -> Result<()> {
        let shown = task.get().await?;
        self.show(&shown)?;
        match shown.result.as_ref().map(Payload::try_from).transpose()? {
            Some(result) if !self.target.json => self.saving.conclude(result, "task", false),
            Some(result) if result.fields.get("isError") == Some(&Json::TRUE) => {
                Err(Error::msg("the tool reports a failure"))
            }
            None if shown.status.is_final() => Err(Error::msg(format!("the task is {}", shown.status))),
            _ => Ok(()),
        }
    }

    async fn wait(&self, task: &TaskHandle) -> Result<()> {
        let progress = Progress::start("waiting");
        let result = task.wait().on_progress(progress.receiver()).raw().await;
        drop(progress);
        // It is the task that was cancelled, and not this command.
        let result = result.map_err(|error| {
            if error.kind() == ErrorKind::Cancelled { error.with_kind(ErrorKind::Failed) } else { error }
        })?;
        self.saving.conclude(result, "task", self.target.json)
    }

    fn show(&self, task: &Shown) -> Result<()> {
        if self.target.json {
            print_json(&Json::encode(task)?);
            return Ok(());
        }
        let message = task.status_message.as_ref().map_or(String::new(), |message| format!(": {message}"));
        print(&format!("{} since {}{message}", task.status, task.last_updated_at));
        for question in task.input_requests.iter().flat_map(|all| all.values()) {
            let params = question.params.as_ref().and_then(|params| params.to_object().ok()).unwrap_or_default();
            print(&format!("it asks: {}", params.get_str("message").unwrap_or(question.method.as_str().into())));
        }
        Ok(())
    }
}
