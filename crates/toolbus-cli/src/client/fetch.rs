//! `toolbus read` and `toolbus prompt`.

use std::path::PathBuf;

use toolbus::client::Client;
use toolbus::serde_json::json;
use toolbus::types::{GetPromptResult, Map, ReadResourceResult};
use toolbus::{Error, ErrorKind, Json, Result};

use super::content::{Saving, decode};
use super::progress::Progress;
use super::questions::Answers;
use super::shape::Shape;
use super::{Target, arguments, help};
use crate::misuse;
use crate::terminal::{BOLD, print_json, print_styled};

#[derive(clap::Args)]
#[command(
    override_usage = "toolbus read [OPTIONS] TARGET URI\n       toolbus read [OPTIONS] URI -- COMMAND...",
    after_help = help("  toolbus read http://127.0.0.1:8080/mcp orders://A-1002
  toolbus read file:///report.csv --output report.csv -- ./files-server")
)]
pub(crate) struct Read {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    answers: Answers,
    #[command(flatten)]
    saving: Saving,
    /// Write the content to this file, byte for byte
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["json", "save_to"])]
    output: Option<PathBuf>,
}

impl Read {
    pub async fn run(self) -> Result<()> {
        let (place, [uri]) = self.target.split("read TARGET URI")? else {
            return Err(misuse("name one resource by its URI; `toolbus list` shows them"));
        };
        let builder = self.answers.attach(self.target.builder());
        self.target.run(&place, builder, None, async |client| self.read(client, uri).await).await
    }

    async fn read(&self, client: &Client, uri: &str) -> Result<()> {
        let progress = Progress::start(uri);
        let result = client.read_resource(uri).on_progress(progress.receiver()).raw().await;
        drop(progress);
        let result = result.map_err(|error| match error.kind() {
            ErrorKind::ResourceNotFound | ErrorKind::InvalidParams | ErrorKind::MethodNotFound
                if error.remote_code().is_some() =>
            {
                Error::msg(format!("{error:#}\n`toolbus list` shows the server's resources"))
            }
            _ => error,
        })?;
        if self.target.json {
            print_json(&result.to_json());
            return Ok(());
        }
        match (&decode::<ReadResourceResult>(&result)?.contents[..], &self.output) {
            (parts, None) => parts.iter().try_for_each(|part| self.saving.show_resource(part, uri)),
            ([only], Some(path)) => {
                let bytes = only.bytes().ok_or_else(|| Error::msg("the content is not base64; --json shows it"))?;
                std::fs::write(path, bytes)
                    .map_err(|error| misuse(format!("cannot write {} ({error}); check the path", path.display())))
            }
            (parts, Some(_)) => {
                Err(misuse(format!("the resource has {} parts, and a file takes one; leave out --output", parts.len())))
            }
        }
    }
}

#[derive(clap::Args)]
#[command(
    override_usage = "toolbus prompt [OPTIONS] TARGET NAME [key=value]...\n       toolbus prompt [OPTIONS] NAME [key=value]... -- COMMAND...",
    after_help = help("  toolbus prompt http://127.0.0.1:8080/mcp orders__reply order_id=A-1002
  toolbus prompt review language=rust --json -- ./prompts-server")
)]
pub(crate) struct Prompt {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    answers: Answers,
    #[command(flatten)]
    saving: Saving,
}

/// A prompt's arguments, as the schema that a tool would have.
pub(super) fn shape_of(prompt: &toolbus::types::Prompt) -> Shape {
    let all = prompt.arguments.as_deref().unwrap_or_default();
    let field = |description: &Option<String>| json!({ "type": "string", "description": description.as_deref().unwrap_or_default() });
    let properties = Map::from_iter(all.iter().map(|it| (it.name.clone(), field(&it.description))));
    let required = Vec::from_iter(all.iter().filter(|it| it.required == Some(true)).map(|it| &it.name));
    Shape::new(&json!({ "properties": properties, "required": required }).into())
}

impl Prompt {
    pub async fn run(self) -> Result<()> {
        let (place, words) = self.target.split("prompt TARGET NAME key=value")?;
        let (name, words) =
            words.split_first().ok_or_else(|| misuse("no prompt is named; `toolbus list` shows the names"))?;
        let builder = self.answers.attach(self.target.builder());
        self.target.run(&place, builder, Some(name), async |client| self.get(client, name, words).await).await
    }

    async fn get(&self, client: &Client, name: &str, words: &[String]) -> Result<()> {
        let all =
            if client.server().capabilities.prompts.is_some() { client.list_prompts().await? } else { Vec::new() };
        let unknown = || Error::unknown_name("prompt", name, all.iter().map(|prompt| &*prompt.name));
        let shape = shape_of(all.iter().find(|prompt| prompt.name == name).ok_or_else(unknown)?);
        let arguments = arguments::read(words, &shape)?;
        arguments::check_required(&arguments, &shape)?;
        let progress = Progress::start(name);
        let result = client.get_prompt(name, Json::from(arguments)).on_progress(progress.receiver()).raw().await?;
        drop(progress);
        if self.target.json {
            print_json(&result.to_json());
            return Ok(());
        }
        for message in decode::<GetPromptResult>(&result)?.messages {
            print_styled(BOLD, &format!("{}:", message.role), "");
            self.saving.show(&message.content, name)?;
        }
        Ok(())
    }
}
