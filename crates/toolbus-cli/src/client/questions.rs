//! Answering a server's questions: from the command line, or else at the terminal.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use toolbus::client::ClientBuilder;
use toolbus::serde_json::json;
use toolbus::types::{ClientCapabilities, ElicitParams, ElicitResult, Map};
use toolbus::{Error, ErrorKind, Json, Object, Result};

use super::shape::Shape;
use crate::misuse;
use crate::terminal::{YELLOW, one_line, say, say_styled, without_bars};

const EXAMPLES: [(&str, &str); 4] = [
    ("email", "ada@example.com"),
    ("uri", "https://example.com"),
    ("date", "1999-12-31"),
    ("date-time", "1999-12-31T09:30:00Z"),
];

#[derive(clap::Args)]
pub(super) struct Answers {
    /// Give this answer if the server asks for the field, such as confirm=yes; may be repeated
    #[arg(long, value_name = "FIELD=VALUE", value_parser = pair)]
    answer: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(field, value)| (field.into(), value.into())).ok_or("write it as in confirm=yes")
}

impl Answers {
    pub fn attach(&self, builder: ClientBuilder) -> ClientBuilder {
        // Its lock lets one question at a time have the terminal.
        let given = Arc::new(Mutex::new(self.answer.clone()));
        let modes = Map::from_iter(["form", "url"].map(|mode| (mode.to_owned(), json!({}))));
        builder.capabilities(ClientCapabilities::new().elicitation(modes)).on_elicit(move |question| {
            let given = given.clone();
            async move { tokio::task::spawn_blocking(move || answer(&question, &given.lock())).await? }
        })
    }
}

fn answer(question: &ElicitParams, given: &[(String, String)]) -> Result<ElicitResult> {
    // A page to visit is a form with one field, so that a script can agree to it too.
    let page =
        json!({ "properties": { "done": { "type": "boolean", "title": "Have you done that" } }, "required": ["done"] });
    let schema = if question.url.is_some() {
        page.into()
    } else {
        question.requested_schema.clone().unwrap_or(Json::EMPTY_OBJECT)
    };
    let form = Shape::new(&schema);
    let link = question.url.as_deref().map(invitation);
    let text = format!("{}{}", question.message, String::from_iter(link));
    let (names, required, mut content) = (form.names(), form.required(), Object::new());
    let is_attended = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let mut open = Vec::new();
    for (name, field) in names.iter().filter_map(|name| Some((name, form.member(name)?))) {
        match given.iter().rfind(|(key, _)| key == name) {
            Some((_, typed)) => {
                content.set(name.clone(), read(&field, typed).map_err(|why| misuse(format!("--answer {name} {why}")))?)
            }
            None if is_attended || (required.contains(name) && field.keyword("default").is_none()) => {
                open.push((name, field))
            }
            None => {}
        }
    }
    let is_unanswered = content.is_empty() && !given.iter().any(|(key, typed)| key == "confirm" && typed == "yes");
    if !is_attended && (!open.is_empty() || is_unanswered) {
        let flags = open.iter().map(|(name, field)| format!(" --answer {name}=<{}>", field.describe()));
        let flags = if open.is_empty() { " --answer confirm=yes".into() } else { String::from_iter(flags) };
        let message = format!("the call waits for an answer: {text}\nRun it in a terminal, or add{flags}");
        return Err(Error::new(ErrorKind::InvalidParams, message));
    }
    say_styled(YELLOW, "The server asks:", &format!(" {text}\n"));
    if names.is_empty() && is_unanswered {
        let yes_or_no = Shape::new(&json!({ "type": "boolean" }).into());
        let agreed = without_bars(|| ask("Go on", &yes_or_no, true));
        return Ok(agreed.map_or(ElicitResult::cancel(), |it| {
            if it == Some(Json::TRUE) { ElicitResult::accept(json!({})) } else { ElicitResult::decline() }
        }));
    }
    if let Some(refusal) = without_bars(|| fill_in(&open, &required, &mut content)) {
        return Ok(refusal);
    }
    Ok(match &question.url {
        None => ElicitResult::accept(Json::from(content).decode()?),
        Some(_) if content.get("done") == Some(&Json::TRUE) => ElicitResult::accept(json!(null)),
        Some(_) => ElicitResult::decline(),
    })
}

fn invitation(url: &str) -> String {
    let site = match url.parse::<http::Uri>().ok().as_ref().and_then(http::Uri::host) {
        Some(host) if host.is_ascii() && !host.to_lowercase().contains("xn--") => host.into(),
        _ => String::from("its site, whose name may imitate another's"),
    };
    format!("\nOpen this page if you trust {site}: {}", one_line(url))
}

/// Asks for each field, and then lets the user review them. Returns their refusal, if they refuse.
fn fill_in(open: &[(&String, Shape)], required: &[String], content: &mut Object) -> Option<ElicitResult> {
    let is_yes_or_no = open.len() <= 1 && open.iter().all(|(_, field)| field.is("boolean"));
    if !is_yes_or_no {
        say("Press Enter to skip an optional field, or Ctrl-D to cancel.\n");
    }
    let choices =
        Shape::new(&json!({ "type": "string", "enum": ["send", "edit", "decline"], "default": "send" }).into());
    loop {
        for (name, field) in open {
            let label = field.keyword("title").unwrap_or((*name).clone());
            let Some(value) = ask(&label, field, required.contains(name)) else { return Some(ElicitResult::cancel()) };
            content.remove(name);
            value.into_iter().for_each(|value| content.set((*name).clone(), value));
        }
        let choice = if is_yes_or_no { Some(None) } else { ask("These answers", &choices, false) };
        match choice.as_ref().map(|choice| choice.as_ref().and_then(Json::as_str)) {
            None => return Some(ElicitResult::cancel()),
            Some(Some(choice)) if choice == "decline" => return Some(ElicitResult::decline()),
            Some(Some(choice)) if choice == "edit" => {}
            Some(_) => return None,
        }
    }
}

/// An error says what the field takes.
fn read(field: &Shape, typed: &str) -> Result<Json, String> {
    let one = |shape: &Shape, typed: &str| shape.read(typed).ok_or_else(|| format!("takes {}", hint(field)));
    let value = match field.is("array") {
        true => typed.split(',').map(|item| one(&field.item(), item.trim())).collect::<Result<Json, _>>()?,
        false => one(field, typed)?,
    };
    if let Some(format) = field.keyword("format")
        && let Ok(rule) = jsonschema::draft7::new(&json!({ "format": format }))
        && !rule.is_valid(&typed.into())
    {
        let example = EXAMPLES.iter().find(|(name, _)| *name == format).map(|(_, it)| format!(", such as {it}"));
        return Err(format!("takes the format {format}{}", example.unwrap_or_default()));
    }
    let (size, [least, most], noun) = match (value.as_str(), value.to_array()) {
        (Some(text), _) => (Some(text.chars().count() as f64), ["minLength", "maxLength"], " characters"),
        (_, Ok(items)) => (Some(items.len() as f64), ["minItems", "maxItems"], " items"),
        _ => (value.text().parse().ok(), ["minimum", "maximum"], ""),
    };
    match (size, field.number(least), field.number(most)) {
        (Some(size), Some(least), _) if size < least => Err(format!("takes at least {least}{noun}")),
        (Some(size), _, Some(most)) if size > most => Err(format!("takes at most {most}{noun}")),
        _ => Ok(value),
    }
}

fn hint(field: &Shape) -> String {
    let one = if field.is("array") { field.item() } else { field.clone() };
    let choices = one.choices().into_iter().map(|(value, title)| {
        let value = value.as_str().map_or(value.to_string(), String::from);
        title.filter(|title| *title != value).map_or(value.clone(), |title| format!("{value} ({title})"))
    });
    let hint = match Vec::from_iter(choices).join(", ") {
        _ if one.is("boolean") => "y/n".into(),
        choices if choices.is_empty() => one.keyword("format").unwrap_or(one.describe()),
        choices => choices,
    };
    if field.is("array") { format!("any of {hint}, between commas") } else { hint }
}

/// `None` at the end of the input, and no value for a field that is skipped.
fn ask(label: &str, field: &Shape, is_required: bool) -> Option<Option<Json>> {
    let write = |text: String| drop(std::io::stderr().write_all(text.as_bytes()));
    let default = field.keyword("default");
    field.keyword("description").inspect(|text| write(format!("  {}\n", one_line(text))));
    loop {
        let unless =
            default.as_ref().map_or(if is_required { "" } else { "; optional" }.into(), |it| format!("; default {it}"));
        write(format!("  {}: ", one_line(&format!("{label} [{}{unless}]", hint(field)))));
        let Some(Ok(line)) = std::io::stdin().lines().next() else {
            write("\n".into());
            return None;
        };
        match read(field, line.trim()) {
            _ if line.trim().is_empty() && (default.is_some() || !is_required) => return Some(None),
            _ if line.trim().is_empty() => write("  It needs a value. Ctrl-D cancels.\n".into()),
            Ok(value) => return Some(Some(value)),
            Err(why) => write(format!("  It {}.\n", one_line(&why))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_shown_with_its_real_site() {
        assert!(invitation("https://bank.example@other.example/").contains("trust other.example: "));
        for url in ["https://xn--bnk-qla.example/", "https://bänk.example/"] {
            assert!(invitation(url).contains("may imitate"));
        }
    }

    #[test]
    fn an_answer_must_have_its_format() {
        for (format, example) in EXAMPLES {
            let field = Shape::new(&json!({ "type": "string", "format": format }).into());
            assert_eq!(read(&field, example).unwrap(), Json::from(example));
            assert!(read(&field, "next week").unwrap_err().contains(example));
        }
    }
}
