//! A server with a tool for each thing that a test needs to see or to cause.

use std::time::Duration;

use tokio::sync::watch;
use toolbus::prelude::*;
use toolbus::server::{Items, ServerHandle, ToolDef, Uri};
use toolbus::types::*;

struct Sample {
    name: String,
    /// What has happened, such as "paid 7".
    journal: watch::Sender<Vec<String>>,
}

/// Notes something in the journal when it is dropped.
struct OnDrop<'a>(&'a Sample, String);

impl Drop for OnDrop<'_> {
    fn drop(&mut self) {
        self.0.note(self.1.clone());
    }
}

#[items]
impl Sample {
    fn note(&self, entry: String) {
        self.journal.send_modify(|journal| journal.push(entry));
    }

    #[tool(read_only)]
    async fn echo(text: String) -> String {
        text
    }

    #[tool(destructive)]
    async fn pay(&self, id: u32, ask: Ask) -> Result<String> {
        ask.confirm(format!("Pay {id}?")).await?;
        self.note(format!("paid {id}"));
        Ok(format!("paid {id}"))
    }

    /// Returns the journal, once it has the entry `until`.
    #[tool]
    async fn journal(&self, until: Option<String>) -> Result<String> {
        let mut journal = self.journal.subscribe();
        Ok(journal.wait_for(|all| until.as_ref().is_none_or(|entry| all.contains(entry))).await?.join("\n"))
    }

    #[tool]
    async fn write(&self, entry: String) {
        self.note(entry);
    }

    /// Reports progress once, and returns when the journal has "release ID".
    #[tool]
    async fn hold(&self, id: u32, progress: Progress) -> Result<String> {
        let _dropped = OnDrop(self, format!("ended {id}"));
        self.note(format!("holding {id}"));
        progress.report(0, 1);
        self.journal(Some(format!("release {id}"))).await.map(|_| format!("released {id}"))
    }

    #[tool]
    async fn steps(count: u32, #[arg(default)] millis: u64, progress: Progress, context: Context) -> &'static str {
        for step in 1..=count {
            if millis > 0 {
                tokio::time::sleep(Duration::from_millis(millis)).await;
            }
            progress.report(step, count);
        }
        context.log(LogLevel::Warning, "stepped");
        "done"
    }

    #[tool]
    async fn whoami(&self, context: Context) -> String {
        let subject = context.principal().map_or("anonymous", |principal| principal.subject());
        format!("{} {} {subject}", self.name, std::process::id())
    }

    #[tool]
    async fn env(name: String) -> String {
        std::env::var(name).unwrap_or("unset".into())
    }

    #[tool]
    async fn header(name: String, context: Context) -> Option<String> {
        Some(context.headers()?.get(name)?.to_str().ok()?.into())
    }

    #[tool]
    async fn region(#[arg(header = "Region")] region: String) -> String {
        region
    }

    #[tool]
    async fn roots(ask: Ask) -> Result<String> {
        Ok(ask.roots().await?.into_iter().map(|root| root.uri).collect())
    }

    #[tool]
    async fn summarize(ask: Ask) -> Result<String> {
        Ok(ask.sample(SampleParams::new([SamplingMessage::user("Summarize.")], 10)).await?.content.text())
    }

    #[tool]
    async fn media(uri: String) -> Vec<Content> {
        vec![
            Resource::new(&uri, "link").into(),
            ResourceContents::new(uri).text("x").into(),
            Audio::from_bytes("x", "audio/wav").into(),
        ]
    }

    #[tool]
    async fn grow(name: String, server: ServerHandle) -> Result<()> {
        server.add(Items::new().tool(ToolDef::new(&name, || async { Ok("grown") })))
    }

    #[tool]
    async fn touch(uri: String, server: ServerHandle) {
        server.resource_updated(&uri);
    }

    #[tool]
    async fn crash(words: String) {
        eprintln!("{words}");
        std::process::exit(3);
    }

    #[resource("note://common")]
    #[resource("note://by-id/{id}", name = "by_id")]
    async fn note_text(&self, Uri(uri): Uri) -> String {
        format!("{uri} of {}", self.name)
    }

    #[prompt]
    async fn greet(&self, who: String) -> String {
        format!("{} greets {who}", self.name)
    }
}

/// The server. It has the resource `NAME://own`, which no other has.
pub fn sample(name: &str) -> Server {
    crate::record();
    let own = name.to_owned();
    let suggest = move |typed: CompleteParams| std::future::ready(Ok(vec![format!("{}{own}", typed.argument.value)]));
    Server::new(name, "1.0.0")
        .instructions(&format!("Ask {name}."))
        .icon(&*format!("https://example.com/{name}.png"))
        .items(Sample { name: name.into(), journal: watch::Sender::default() })
        .resource(toolbus::server::ResourceDef::new(&format!("{name}://own"), "own", || async { Ok("own") }))
        .completion("greet", "who", suggest.clone())
        .completion("note://by-id/{id}", "id", suggest)
}
