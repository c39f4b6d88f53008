//! `toolbus call`.

use toolbus::client::{Client, Started};
use toolbus::serde_json::json;
use toolbus::{Error, Json, Payload, Result};

use super::content::Saving;
use super::progress::Progress;
use super::questions::Answers;
use super::shape::Shape;
use super::{Place, Target, arguments, help};
use crate::misuse;
use crate::terminal::{print, print_json, say};

#[derive(clap::Args)]
#[command(
    override_usage = "toolbus call [OPTIONS] TARGET TOOL [ARGUMENT]...\n       toolbus call [OPTIONS] TOOL [ARGUMENT]... -- COMMAND...",
    after_help = format!("Each ARGUMENT is one of:
  key=value   Typed by the tool's schema. Repeat the key for a list, and write a.b=value for a member
  key:=JSON   Sent as it is
  '{{…}}', @FILE or -   A JSON object: given here, in a file, or on standard input

{}", help("  toolbus call http://127.0.0.1:8080/mcp orders__query_order order_id=A-1002
  toolbus call .mcp.json files__read_text_file @arguments.json --json
  toolbus call get-sum a=2 b=3 -- npx -y @modelcontextprotocol/server-everything"))
)]
pub(crate) struct Call {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    answers: Answers,
    #[command(flatten)]
    saving: Saving,
    /// If the call becomes a task, print its id for `toolbus task`, and leave it running
    #[arg(long)]
    detach: bool,
}

impl Call {
    pub async fn run(self) -> Result<()> {
        let (place, words) = self.target.split("call TARGET TOOL key=value")?;
        let (name, words) =
            words.split_first().ok_or_else(|| misuse("no tool is named; `toolbus list` shows the names"))?;
        if self.detach && !matches!(place, Place::Url(_)) {
            return Err(misuse("--detach needs a URL, since a server that this command starts ends with it"));
        }
        let builder = self.answers.attach(self.target.builder());
        self.target.run(&place, builder, Some(name), async |client| self.call(client, name, words).await).await
    }

    async fn call(&self, client: &Client, name: &str, words: &[String]) -> Result<()> {
        let tools = client.list_tools().await?;
        let Some(shape) = tools.iter().find(|tool| tool.name == name).map(|tool| Shape::new(&tool.input_schema)) else {
            return Err(match client.list_prompts().await.is_ok_and(|all| all.iter().any(|it| it.name == name)) {
                true => misuse(format!("{name:?} is a prompt; use `toolbus prompt`")),
                false => Error::unknown_name("tool", name, tools.iter().map(|tool| &*tool.name)),
            });
        };
        let (words, form) = (words.to_vec(), shape.clone());
        let arguments = tokio::task::spawn_blocking(move || arguments::read(&words, &form)).await??;
        arguments::check_required(&arguments, &shape)?;

        let progress = Progress::start(name);
        let calling = client.call_tool(name, Json::from(arguments)).on_progress(progress.receiver());
        let result = match self.detach {
            false => calling.raw().await?,
            true => match calling.start().await? {
                Started::Done(result) => Payload::encode(&result)?,
                Started::Task(task) => {
                    if self.target.json {
                        print_json(&json!({ "taskId": task.id() }).into())
                    } else {
                        print(task.id())
                    }
                    say("The task goes on. `toolbus task wait URL ID` gives its result.\n");
                    return Ok(());
                }
            },
        };
        drop(progress);
        self.saving.conclude(result, name, self.target.json)
    }
}
