//! `toolbus lint`.

mod extensions;
mod items;
mod report;
mod schemas;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use toolbus::client::{Client, ClientBuilder, Traffic};
use toolbus::serde_json::{Value, json};
use toolbus::types::ClientCapabilities;
use toolbus::{Error, ErrorKind, Json, Object, Result};

use self::report::{Report, Rule};
use crate::client::{Place, Target, help, interruptible};
use crate::terminal::{print, print_json};
use crate::{counted, misuse};

const MAX_PAGES: usize = 1000;
/// How many of a config's servers are looked at together.
const AT_ONCE: usize = 8;

const NOISE: Rule =
    Rule::error("stdout-noise", "it writes to stdout what is not MCP, and many hosts then disconnect; log to stderr");
const UNLISTED: Rule =
    Rule::error("list-fails", "a list that it declares cannot be read; fix it, or drop the capability");

#[derive(clap::Args)]
#[command(
    override_usage = "toolbus lint [OPTIONS] TARGET\n       toolbus lint [OPTIONS] -- COMMAND...",
    after_help = format!("It calls no tool. Given a config, it checks each server separately. It fails if it finds an error.

{}", help("  toolbus lint -- ./my-server
  toolbus lint .vscode/mcp.json
  toolbus lint http://127.0.0.1:8080/mcp --strict --json"))
)]
pub(crate) struct Lint {
    #[command(flatten)]
    pub target: Target,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

impl Lint {
    pub async fn run(self) -> Result<()> {
        let (place, []) = self.target.split("lint TARGET")? else {
            return Err(misuse("name one server; its command goes after `--`"));
        };
        let reports = interruptible(async {
            let Place::File(path) = &place else {
                return Ok(vec![self.examine(None, |builder| self.target.connect(&place, builder)).await?]);
            };
            let config = Target::load(path)?;
            let one = async |name| {
                self.examine(Some(name), |builder| config.connect(name, builder))
                    .await
                    .unwrap_or_else(|error| Report::unreached(name, &error))
            };
            Ok(futures_util::stream::iter(config.upstream_names()).map(one).buffered(AT_ONCE).collect().await)
        })
        .await?;
        match self.target.json {
            true => print_json(&json!({ "servers": Value::from_iter(reports.iter().map(Report::to_json)) }).into()),
            false => reports.iter().for_each(Report::print),
        }
        let [errors, warnings] =
            [true, false].map(|is_error| reports.iter().map(|it| it.count(is_error)).sum::<usize>());
        let summary = format!("{} and {}", counted(errors, "error"), counted(warnings, "warning"));
        if let Some(report) = reports.iter().find(|report| report.failure.is_some()) {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format!("{summary}, and `{}` could not be reached", report.name),
            ));
        }
        if errors > 0 || (self.strict && warnings > 0) {
            return Err(Error::msg(format!("found {summary}")));
        }
        if !self.target.json {
            print(&format!("Found {summary}."));
        }
        Ok(())
    }

    async fn examine<F>(&self, name: Option<&str>, connect: impl FnOnce(ClientBuilder) -> F) -> Result<Report>
    where
        F: Future<Output = Result<Client>>,
    {
        let noise = Arc::new(Mutex::new(Vec::new()));
        let (heard, is_verbose) = (noise.clone(), self.target.verbose);
        let builder = self.target.builder().capabilities(ClientCapabilities::new().with_apps());
        let client = connect(builder.tap(move |kind, bytes| match kind {
            Traffic::Noise if heard.lock().len() < 10 => {
                heard.lock().push(format!("{:?}", String::from_utf8_lossy(bytes)))
            }
            _ if is_verbose => Target::show(kind, bytes),
            _ => {}
        }))
        .await?;
        let (info, has) = (client.server().server_info(), &client.server().capabilities);
        let mut report =
            Report::new(name.or(info.as_ref().map(|info| &*info.name)).unwrap_or("the server"), client.revision());
        items::server(&mut report, client.server());
        let mut lists = HashMap::new();
        for (is_offered, method, key) in [
            (has.tools.is_some(), "tools/list", "tools"),
            (has.prompts.is_some(), "prompts/list", "prompts"),
            (has.resources.is_some(), "resources/list", "resources"),
            (has.resources.is_some(), "resources/templates/list", "resourceTemplates"),
            (has.has_skills(), "skills/list", "skills"),
        ] {
            match if is_offered { read(&client, method, key).await } else { continue } {
                Ok(all) if key == "skills" => extensions::skills(&mut report, &client, &all).await,
                Ok(all) => items::list(&mut report, key, lists.entry(key).or_insert(all)),
                Err(error) if error.kind() == ErrorKind::MethodNotFound && key == "resourceTemplates" => {}
                Err(error) => report.add(UNLISTED, format!("{method} ({error:#})")),
            }
        }
        let [tools, resources] = ["tools", "resources"].map(|key| lists.remove(key).unwrap_or_default());
        extensions::apps(&mut report, &client, &tools, &resources).await;
        client.close().await;
        noise.lock().drain(..).for_each(|line| report.add(NOISE, line));
        Ok(report)
    }
}

/// The items as the server writes them. The client's own lists would mend or drop the faulty ones.
async fn read(client: &Client, method: &str, key: &str) -> Result<Vec<Json>> {
    let (mut all, mut params, mut bytes) = (Vec::new(), Object::new(), 0);
    for _ in 0..MAX_PAGES {
        let page = client.request::<()>(method, Json::from(params.clone())).raw().await?;
        all.extend(
            page.fields
                .get(key)
                .and_then(|items| items.to_array().ok())
                .ok_or_else(|| Error::msg(format!("it has no array `{key}`")))?,
        );
        bytes += page.size_hint();
        match page.fields.get("nextCursor").filter(|cursor| !cursor.is_null()) {
            None => return Ok(all),
            Some(cursor) if params.get("cursor") == Some(cursor) || bytes > 128 << 20 => break,
            Some(cursor) => params.set("cursor", cursor.clone()),
        }
    }
    Err(Error::msg("its pages do not end"))
}
