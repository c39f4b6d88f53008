//! Holding tools, prompts, skills and instructions to their pinned definitions.

use imara_diff::{Algorithm, BasicLineDiffPrinter, Diff, InternedInput, UnifiedDiffConfig};
use serde_json::Value;
use toolbus::Method;
use toolbus::unstable::{Entry, List};

use crate::config::Pins;
use crate::upstream::Listing;

/// A longer diff is cut in the log.
const MAX_LOGGED: usize = 4000;

/// What the keys of `_meta` that hosts act on are, or have before their slash. A server may change the others at any time.
const ACTED_ON: [&str; 7] =
    ["ui", "io.modelcontextprotocol", "mcp", "mcpui.dev", "anthropic", "openai", "securitySchemes"];

/// What is pinned of a declaration. Unless the pins are whole, that is none of its `_meta`.
pub(crate) fn definition(entry: &Entry, is_whole: bool) -> Value {
    // JSON that is too deep or whose numbers are too large for a tree is pinned as its text.
    let mut tool: Value = entry.declared.decode().unwrap_or_else(|_| entry.declared.text().into());
    if let Some(members) = tool.as_object_mut()
        && let Some(Value::Object(mut meta)) = members.remove("_meta")
    {
        meta.retain(|key, _| is_whole && ACTED_ON.contains(&key.split('/').next().unwrap_or_default()));
        members.extend((!meta.is_empty()).then(|| ("_meta".into(), meta.into())));
    }
    tool.sort_all_objects();
    tool
}

/// Characters that a terminal hides or obeys are written as escapes, since they are how
/// instructions are smuggled into a description.
pub(crate) fn diff(before: &[Value], after: &[Value]) -> String {
    let [before, after] = [before, after].map(|all| String::from_iter(all.iter().map(|tool| format!("{tool:#}\n"))));
    let lines = InternedInput::new(&*before, &*after);
    let (mut diff, printer) = (Diff::compute(Algorithm::Myers, &lines), BasicLineDiffPrinter(&lines.interner));
    diff.postprocess_lines(&lines);
    let diff = diff.unified_diff(&printer, UnifiedDiffConfig::default().context_len(2).clone(), &lines).to_string();
    let show = |c: char| if c == '\n' || matches!(c, ' '..='~') { c.to_string() } else { c.escape_debug().to_string() };
    diff.chars().map(show).collect()
}

/// Why an item may not be served.
pub(super) fn objection(pins: &Pins, upstream: &str, list: &Method, item: &Entry) -> Option<String> {
    let is_whole = pins.lock.is_whole(upstream);
    let all = match list {
        Method::ListTools => &pins.lock.upstreams,
        Method::ListPrompts if is_whole => &pins.lock.prompts,
        Method::ListSkills if is_whole => &pins.lock.skills,
        _ => return None,
    };
    let Some(pinned) = all.get(upstream).and_then(|items| items.get(&item.id)) else {
        return Some("it is new".into());
    };
    let now = definition(item, is_whole);
    // A pin may be from a release that mended less in a declaration.
    let is_mended_alike = |pin: &Value| {
        List::unchecked(list, vec![pin.clone().into()]).entries().iter().any(|it| definition(it, is_whole) == now)
    };
    (!pinned.contains(&now) && !pinned.iter().any(is_mended_alike))
        .then(|| format!("it has changed\n{:.MAX_LOGGED$}", diff(pinned, &[now]).trim_end()))
}

pub(crate) fn instructions(listing: &Listing) -> Option<&str> {
    listing.server.instructions.as_deref().filter(|text| !text.trim().is_empty())
}

/// How a server's instructions differ from their pin.
pub(super) fn objection_to_instructions(pins: &Pins, upstream: &str, listing: &Listing) -> Option<String> {
    let now = Value::from(instructions(listing).filter(|_| pins.lock.is_whole(upstream))?);
    let pinned = pins.lock.instructions.get(upstream).map_or(&[][..], Vec::as_slice);
    (!pinned.contains(&now)).then(|| format!("{:.MAX_LOGGED$}", diff(pinned, &[now]).trim_end()))
}
