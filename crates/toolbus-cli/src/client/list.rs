//! `toolbus list`.

use std::io::IsTerminal;

use toolbus::client::Client;
use toolbus::types::{Prompt, Resource, ResourceTemplate, Tool};
use toolbus::{Error, Json, Object, Result};

use super::fetch::shape_of;
use super::shape::Shape;
use super::{Target, help};
use crate::terminal::{BOLD, DIM, one_line, print, print_json, print_styled, print_table, say};
use crate::{counted, misuse};

#[derive(clap::Args)]
#[command(
    override_usage = "toolbus list [OPTIONS] TARGET [NAME]\n       toolbus list [OPTIONS] [NAME] -- COMMAND...",
    after_help = format!("With a NAME, it shows that tool or prompt in full, with its arguments.

{}", help("  toolbus list http://127.0.0.1:8080/mcp
  toolbus list toolbus.toml orders__refund --tenant acme
  toolbus list --json -- npx -y @modelcontextprotocol/server-everything"))
)]
pub(crate) struct List {
    #[command(flatten)]
    pub target: Target,
}

struct Lists {
    tools: Vec<Tool>,
    prompts: Vec<Prompt>,
    resources: Vec<Resource>,
    templates: Vec<ResourceTemplate>,
}

/// Many servers have resources and no templates, and do not know the request for those.
async fn offered<T>(is_offered: bool, list: impl Future<Output = Result<Vec<T>>>) -> Result<Vec<T>> {
    match if is_offered { list.await } else { Ok(Vec::new()) } {
        Err(error) if error.kind() == toolbus::ErrorKind::MethodNotFound => Ok(Vec::new()),
        outcome => outcome,
    }
}

impl List {
    pub async fn run(self) -> Result<()> {
        let (place, name) = match self.target.split("list TARGET")? {
            (place, []) => (place, None),
            (place, [name]) => (place, Some(&**name)),
            _ => return Err(misuse("name at most one tool or prompt; a server's command goes after `--`")),
        };
        self.target.run(&place, self.target.builder(), name, async |client| self.list(client, name).await).await
    }

    async fn list(&self, client: &Client, name: Option<&str>) -> Result<()> {
        let has = &client.server().capabilities;
        let (tools, prompts, resources, templates) = tokio::try_join!(
            offered(has.tools.is_some(), client.list_tools()),
            offered(has.prompts.is_some(), client.list_prompts()),
            offered(has.resources.is_some() && name.is_none(), client.list_resources()),
            offered(has.resources.is_some() && name.is_none(), client.list_templates()),
        )?;
        let lists = Lists { tools, prompts, resources, templates };
        match name {
            Some(name) => lists.show_one(name, self.target.json),
            None if self.target.json => lists.show_json(client),
            None => {
                lists.show(client);
                Ok(())
            }
        }
    }
}

/// The names of the arguments, the optional ones in brackets.
fn signature(shape: &Shape) -> String {
    let (names, required) = (shape.names(), shape.required());
    let all = names.iter().map(|name| if required.contains(name) { name.clone() } else { format!("[{name}]") });
    let all = Vec::from_iter(all).join(" ");
    if std::io::stdout().is_terminal() { console::truncate_str(&one_line(&all), 32, "…").into() } else { all }
}

fn effect(tool: &Tool) -> &'static str {
    match &tool.annotations {
        Some(hints) if hints.read_only_hint == Some(true) => "read-only",
        Some(hints) if hints.destructive_hint == Some(true) => "destructive",
        _ => "",
    }
}

impl Lists {
    fn show_json(&self, client: &Client) -> Result<()> {
        let all = Object::new()
            .with("server", Json::encode(&client.server().server_info())?)
            .with("revision", client.revision().as_str())
            .with("instructions", Json::encode(&client.server().instructions)?)
            .with("tools", Json::encode(&self.tools)?)
            .with("prompts", Json::encode(&self.prompts)?)
            .with("resources", Json::encode(&self.resources)?)
            .with("resourceTemplates", Json::encode(&self.templates)?);
        print_json(&all.into());
        Ok(())
    }

    fn show(&self, client: &Client) {
        let text = |text: &Option<String>| text.clone().unwrap_or_default();
        let tools = self.tools.iter().map(|it| {
            vec![it.name.clone(), signature(&Shape::new(&it.input_schema)), effect(it).into(), text(&it.description)]
        });
        let prompts =
            self.prompts.iter().map(|it| vec![it.name.clone(), signature(&shape_of(it)), text(&it.description)]);
        let about = |name: &String, description: &Option<String>| description.clone().unwrap_or(name.clone());
        let resources =
            self.resources.iter().map(|it| vec![it.uri.clone(), text(&it.mime_type), about(&it.name, &it.description)]);
        let templates = self
            .templates
            .iter()
            .map(|it| vec![it.uri_template.clone(), text(&it.mime_type), about(&it.name, &it.description)]);
        let tables = [
            (&["TOOL", "ARGUMENTS", "EFFECT", "DESCRIPTION"][..], Vec::from_iter(tools)),
            (&["PROMPT", "ARGUMENTS", "DESCRIPTION"], prompts.collect()),
            (&["RESOURCE", "TYPE", "DESCRIPTION"], resources.chain(templates).collect()),
        ];
        let is_terminal = std::io::stdout().is_terminal();
        if is_terminal {
            let server =
                client.server().server_info().map_or("A server".into(), |it| format!("{} {}", it.name, it.version));
            let counts = tables.iter().map(|(heading, rows)| counted(rows.len(), &heading[0].to_lowercase()));
            print_styled(
                BOLD,
                &one_line(&server),
                &format!(" speaks {}: {}", client.revision(), Vec::from_iter(counts).join(", ")),
            );
        }
        if tables.iter().all(|(_, rows)| rows.is_empty()) {
            let why = client.server().instructions.as_deref().map(|text| format!(" It says: {:.500}", one_line(text)));
            say(&format!("It offers this caller nothing.{}\n", why.unwrap_or_default()));
        }
        for (heading, mut rows) in tables.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            match is_terminal {
                true => print(""),
                false => rows.iter_mut().for_each(|row| row.insert(0, heading[0].to_lowercase())),
            }
            print_table(heading, &rows);
        }
    }

    fn show_one(&self, name: &str, is_json: bool) -> Result<()> {
        let (json, note, description, shape) =
            match (self.tools.iter().find(|it| it.name == name), self.prompts.iter().find(|it| it.name == name)) {
                (Some(tool), _) => {
                    (Json::encode(tool)?, effect(tool), &tool.description, Shape::new(&tool.input_schema))
                }
                (_, Some(prompt)) => (Json::encode(prompt)?, "prompt", &prompt.description, shape_of(prompt)),
                _ => {
                    let names = self.tools.iter().map(|it| &*it.name).chain(self.prompts.iter().map(|it| &*it.name));
                    return Err(Error::unknown_name("tool", name, names));
                }
            };
        if is_json {
            print_json(&json);
            return Ok(());
        }
        print_styled(BOLD, name, &if note.is_empty() { String::new() } else { format!(" ({note})") });
        description.iter().for_each(|text| print(text));
        let (names, required) = (shape.names(), shape.required());
        if names.is_empty() {
            print_styled(DIM, "\nIt takes no arguments.", "");
        }
        for (name, field) in names.iter().filter_map(|name| Some((name, shape.member(name)?))) {
            let unless = field.keyword("default").map_or("optional".into(), |value| format!("default {value}"));
            let rest =
                format!("=<{}>  {}", field.describe(), if required.contains(name) { "required" } else { &unless });
            print_styled(BOLD, &format!("\n  {}", one_line(name)), &rest);
            field
                .keyword("description")
                .iter()
                .flat_map(|text| text.lines())
                .for_each(|line| print(&format!("    {line}")));
        }
        Ok(())
    }
}
