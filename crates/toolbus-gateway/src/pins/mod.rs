//! The lock file of tools' definitions.

mod record;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::TextDiff;
use toolbus::toolkit::Entry;

pub use self::record::{Pinning, pin};

const VERSION: u64 = 1;
/// A longer diff is cut in the log.
const MAX_LOGGED: usize = 4000;

/// The accepted definitions of each tool. Variants and tenants' own servers may bring several.
type Tools = BTreeMap<String, Vec<Value>>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lock {
    version: u64,
    upstreams: BTreeMap<String, Tools>,
}

pub(crate) struct Pins {
    path: PathBuf,
    lock: Lock,
}

/// A declaration without `_meta`, which no model reads and a server may change at any time.
fn definition(entry: &Entry) -> Value {
    // JSON that is too deep or whose numbers are too large for a tree is pinned as its text.
    let mut tool: Value = entry.declared.decode().unwrap_or_else(|_| entry.declared.text().into());
    tool.as_object_mut().map(|members| members.remove("_meta"));
    tool.sort_all_objects();
    tool
}

/// Characters that a terminal hides or obeys are written as escapes, since they are how
/// instructions are smuggled into a description.
fn diff(before: &[Value], after: &[Value]) -> String {
    let [before, after] = [before, after].map(|all| String::from_iter(all.iter().map(|tool| format!("{tool:#}\n"))));
    let diff = TextDiff::configure().timeout(std::time::Duration::from_millis(200)).diff_lines(&before, &after);
    let show = |c: char| if c == '\n' || matches!(c, ' '..='~') { c.to_string() } else { c.escape_debug().to_string() };
    diff.unified_diff().context_radius(2).to_string().chars().map(show).collect()
}

impl Pins {
    pub fn empty(path: PathBuf) -> Self {
        Self { path, lock: Lock { version: VERSION, upstreams: BTreeMap::new() } }
    }

    /// An error goes on from "a file that".
    pub fn parse(path: PathBuf, text: &str) -> Result<Self, String> {
        let broken = |error| format!("is not a lock file ({error}); restore it, or delete it and run `toolbus pin`");
        let mut lock: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(broken)?;
        if let Some(version) = lock.get("version").and_then(Value::as_u64).filter(|version| *version != VERSION) {
            return Err(format!("has the format version {version}, and this toolbus reads {VERSION}; upgrade toolbus"));
        }
        lock.sort_all_objects();
        Ok(Self { path, lock: serde_json::from_value(lock).map_err(broken)? })
    }

    /// Why a tool may not be served.
    pub fn objection(&self, upstream: &str, tool: &Entry) -> Option<String> {
        let Some(pinned) = self.lock.upstreams.get(upstream).and_then(|tools| tools.get(&tool.id)) else {
            return Some("it is new".into());
        };
        let now = definition(tool);
        (!pinned.contains(&now)).then(|| format!("it has changed\n{:.MAX_LOGGED$}", diff(pinned, &[now]).trim_end()))
    }
}
