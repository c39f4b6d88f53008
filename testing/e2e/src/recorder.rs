//! Keeps what this process logs, and writes down every message that it sends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

/// The variable that names the folder in which each process keeps a file of its messages.
pub const WIRE_LOG_DIR: &str = "WIRE_LOG_DIR";

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Recorder(Option<Mutex<File>>);

#[derive(Default)]
struct Fields(BTreeMap<&'static str, String>);

/// Starts recording, unless this process already does.
pub fn record() {
    static STARTED: std::sync::Once = std::sync::Once::new();
    STARTED.call_once(|| {
        let path = std::env::var(WIRE_LOG_DIR).map(|dir| Path::new(&dir).join(std::process::id().to_string()));
        let file = path.ok().map(|path| Mutex::new(File::options().create(true).append(true).open(path).unwrap()));
        let wire = if file.is_some() { Level::TRACE } else { Level::INFO };
        let filter = Targets::new().with_default(Level::INFO).with_target("toolbus::wire", wire);
        tracing_subscriber::registry().with(Recorder(file)).with(filter).init();
    });
}

/// The lines of this process's log that hold `text`.
pub fn logged(text: &str) -> Vec<String> {
    LOG.lock().iter().filter(|line| line.contains(text)).cloned().collect()
}

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        match &self.0 {
            Some(file) if event.metadata().target() == "toolbus::wire" => {
                file.lock().write_all(format!("{}\n", serde_json::json!(fields.0)).as_bytes()).unwrap();
            }
            _ => LOG.lock().push(Vec::from_iter(fields.0.into_values()).join(" ")),
        }
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.0.insert(field.name(), format!("{value:?}"));
    }
}
