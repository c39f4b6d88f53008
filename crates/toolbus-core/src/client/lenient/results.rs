//! The members of a result.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use toolbus_protocol::{Json, Method, Object, Payload};

use super::messages::is_empty_array;

/// Drops the nulls that stand for absent members, and gives a tool's result the `content` that it must have.
pub(crate) fn result(method: &Method, mut result: Payload) -> Payload {
    let key = match method {
        Method::CallTool => "content",
        Method::ReadResource => "contents",
        Method::GetPrompt => "messages",
        _ => return result,
    };
    if result.result_type() != "complete" {
        return result;
    }
    let fields = &mut result.fields;
    fields.retain(|key, value| !value.is_null() || key == "structuredContent");
    match fields.get(key) {
        Some(parts) if may_have_null(parts) => fields.set(key, without_nulls(parts, 4)),
        Some(_) => {}
        None => {
            let data = fields.get("structuredContent").filter(|data| !data.is_null());
            let block = data.map(|data| Object::new().with("type", "text").with("text", data.text()).into());
            fields.set(key, Json::from_iter(block));
        }
    }
    result
}

fn may_have_null(value: &Json) -> bool {
    static NULL: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("null"));
    value.outside_long_string().iter().any(|part| NULL.find(part.as_bytes()).is_some())
}

/// `_meta` is the server's own, and a null there may mean something.
pub(super) fn without_nulls(value: &Json, depth: usize) -> Json {
    if depth == 0 || !value.text().starts_with(['{', '[']) {
        return value.clone();
    }
    if let Ok(items) = value.to_array() {
        return items.iter().filter(|item| !item.is_null()).map(|item| without_nulls(item, depth - 1)).collect();
    }
    let Ok(mut members) = value.to_object() else { return value.clone() };
    members.retain(|_, member| !member.is_null());
    members.iter_mut().filter(|(key, _)| *key != "_meta").for_each(|(_, it)| *it = without_nulls(it, depth - 1));
    members.into()
}

/// A server's capabilities, in which `[]` and `true` stand for `{}`.
pub(crate) fn capabilities(declared: Option<&Json>) -> Json {
    let mut members = declared.and_then(|all| without_nulls(all, 2).to_object().ok()).unwrap_or_default();
    members.retain(|_, value| value.is_object() || is_empty_array(value) || *value == Json::TRUE);
    members.iter_mut().filter(|(_, value)| !value.is_object()).for_each(|(_, value)| *value = Json::EMPTY_OBJECT);
    // The official clients ask for tools whatever is declared, so a server that declares nothing may have some.
    if members.is_empty() {
        members.set("tools", Json::EMPTY_OBJECT);
    }
    members.into()
}
