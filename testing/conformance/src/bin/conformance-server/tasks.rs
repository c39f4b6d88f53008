//! Tools that run as tasks.

use std::time::Duration;

use serde::Deserialize;
use toolbus::prelude::*;

pub struct Tasks;

#[derive(Deserialize, JsonSchema)]
struct Name {
    name: String,
}

#[items]
impl Tasks {
    /// Greets at once.
    #[tool]
    async fn greet(name: String) -> String {
        format!("Hello, {name}!")
    }

    /// Takes as long as it is told to.
    #[tool(task)]
    async fn slow_compute(seconds: u64, label: Option<String>) -> String {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        format!("{} is done", label.unwrap_or("the work".into()))
    }

    /// Reports a failure.
    #[tool(requires_task)]
    async fn failing_job() -> Result<()> {
        Err(Error::msg("the job has failed"))
    }

    /// Ends with a JSON-RPC error.
    #[tool(task)]
    async fn protocol_error_job() -> Result<()> {
        Err(Error::new(ErrorKind::Internal, "the job has broken down"))
    }

    /// Asks from within its task.
    #[tool(task)]
    async fn confirm_delete(filename: String, ask: Ask) -> Result<String> {
        ask.confirm(format!("Delete {filename}?")).await?;
        Ok(format!("Deleted {filename}."))
    }

    /// Asks two questions at once.
    #[tool(task)]
    async fn multi_input(ask: Ask) -> Result<String> {
        let (Name { name }, ()) = tokio::try_join!(ask.form("What is your name?"), ask.confirm("Go on?"))?;
        Ok(format!("Hello, {name}!"))
    }

    /// Asks, and then becomes a task.
    #[tool(requires_task)]
    async fn test_tool_with_task(ask: Ask, detach: Detach) -> Result<String> {
        let Name { name } = ask.named("user_name").form("What is your name?").await?;
        detach.await;
        Ok(format!("Hello, {name}!"))
    }
}
