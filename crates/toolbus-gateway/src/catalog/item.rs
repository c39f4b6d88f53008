//! A tool, prompt, resource or template as the config shapes it.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use toolbus::toolkit::{Access, Contract, Entry, UriTemplate};
use toolbus::types::{TaskSupport, ToolAnnotations};
use toolbus::{Error, ErrorKind, Json, Method, Object, Request};

use super::digest;
use crate::composite::Composite;
use crate::config::{ToolConfig, UpstreamConfig};
use crate::policy::{Refusal, Spellings, fold};

/// In a declaration's `_meta`: the scopes that a call needs.
const SCOPES: &str = "toolbus/scopes";
/// There too: the rates that a call counts toward, under `tool`, `tenant` and `principal`.
const RATE: &str = "toolbus/rate";

pub(crate) struct Item {
    pub list: Method,
    /// As the upstream declares it.
    pub entry: Arc<Entry>,
    /// The name, URI or template that callers know it by.
    pub exposed: Arc<str>,
    pub listed: Json,
    /// Of `listed`.
    pub digest: u64,
    /// A template that does not parse is routed by its scheme alone.
    pub template: Option<UriTemplate>,
    pub hints: Hints,
    /// The conditions on it and on its upstream.
    pub access: Access,
    pub config: Option<Arc<ToolConfig>>,
    pub tasks: Tasking,
    /// Why nobody is served it.
    pub withheld: Option<&'static str>,
    /// What callers must keep to, where some arguments are not theirs.
    public: Option<Contract>,
    spellings: OnceLock<Spellings>,
}

/// Who makes a task of a call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tasking {
    Nobody,
    Upstream,
    Gateway,
}

/// A tool's annotations, with the specification's defaults where they are absent or not trusted.
#[derive(Clone, Copy)]
pub(crate) struct Hints {
    read_only: bool,
    destructive: bool,
    /// Whether a call may be sent again after a broken connection.
    pub idempotent: bool,
    open_world: bool,
}

impl Hints {
    fn new(declared: Option<&Json>, idempotent: bool) -> Self {
        let given: ToolAnnotations = declared.and_then(|hints| hints.decode().ok()).unwrap_or_default();
        let read_only = given.read_only_hint == Some(true);
        Self {
            read_only,
            destructive: !read_only && given.destructive_hint != Some(false),
            idempotent,
            open_world: given.open_world_hint != Some(false),
        }
    }

    /// Those of several calls in one. `None` is a tool that is not known, and may do anything. Calls that
    /// can each be repeated may still undo each other, so only reading is idempotent.
    pub fn of_sequence(all: impl Iterator<Item = Option<Self>>) -> Self {
        let harmless = Self { read_only: true, destructive: false, idempotent: true, open_world: false };
        all.map(|hints| hints.unwrap_or(Self::new(None, false))).fold(harmless, |all, one| Self {
            read_only: all.read_only && one.read_only,
            destructive: all.destructive || one.destructive,
            idempotent: all.idempotent && one.read_only && one.idempotent,
            open_world: all.open_world || one.open_world,
        })
    }

    pub fn to_json(self) -> Value {
        json!({
            "readOnlyHint": self.read_only,
            "destructiveHint": self.destructive,
            "idempotentHint": self.idempotent,
            "openWorldHint": self.open_world,
        })
    }
}

fn object(members: &Object, key: &str) -> Object {
    members.get(key).and_then(|member| member.to_object().ok()).unwrap_or_default()
}

/// Adds to the rates that a declaration shows.
pub(super) fn show_rates(members: &mut Object, rates: &[(&'static str, String)]) {
    let meta = object(members, "_meta");
    let shown = rates.iter().fold(object(&meta, RATE), |shown, (whose, rate)| shown.with(*whose, rate.as_str()));
    members.set("_meta", meta.with(RATE, shown));
}

impl Item {
    /// `note` takes what is wrong with its settings.
    pub(super) fn new(
        list: &Method,
        entry: &Arc<Entry>,
        exposed: &str,
        upstream: &UpstreamConfig,
        support: Option<TaskSupport>,
        note: &mut dyn FnMut(String),
    ) -> Self {
        let is_tool = *list == Method::ListTools;
        let config = upstream.tools.get(&entry.id).filter(|_| is_tool).cloned();
        let access = config.iter().fold(upstream.access.clone(), |access, tool| access.and(&tool.access));
        let mut members = entry.declared.to_object().unwrap_or_default();
        let annotations = members.get("annotations").filter(|_| is_tool && upstream.trust_annotations);
        let configured = config.as_ref().and_then(|tool| tool.idempotent);
        let hints = Hints::new(annotations, configured.unwrap_or(entry.idempotent && upstream.trust_annotations));
        if is_tool || *list == Method::ListPrompts {
            members.set("name", exposed);
        }
        if !access.scopes().is_empty() {
            members.set("_meta", object(&members, "_meta").with(SCOPES, json!(access.scopes())));
        }
        // A server that takes only tasks for this tool keeps them itself.
        let is_ours = config.as_ref().is_some_and(|tool| tool.task) && support != Some(TaskSupport::Required);
        let (tasks, support) = match support {
            _ if is_ours => (Tasking::Gateway, Some(TaskSupport::Optional)),
            Some(support) if support.allows_tasks() => (Tasking::Upstream, Some(support)),
            support => (Tasking::Nobody, support),
        };
        if support != entry.task_support {
            members.set("execution", object(&members, "execution").with("taskSupport", json!(support)));
        }
        let (mut public, mut withheld) = (None, None);
        if let Some(tool) = &config {
            tool.replaced.iter().for_each(|(key, value)| members.set(key.to_owned(), value.clone()));
            tool.allowance.rate.iter().for_each(|rate| show_rates(&mut members, &[("tool", rate.to_string())]));
            if tool.concealed().next().is_some() {
                let (schema, is_misspelled) = conceal(object(&members, "inputSchema"), tool, &entry.id, note);
                withheld = is_misspelled.then_some("has a misspelled argument in `fixed` or `hidden`");
                let checked = entry.contract.checks_arguments().then(|| Contract::new(&schema, None).ok()).flatten();
                public = Some(checked.or_else(|| Contract::unchecked(&schema).ok()).unwrap_or_default());
                members.set("inputSchema", schema);
            }
        }
        let is_plain =
            config.is_none() && exposed == entry.id && access.scopes().is_empty() && support == entry.task_support;
        let listed = if is_plain { entry.declared.clone() } else { members.into() };
        Self {
            list: list.clone(),
            entry: entry.clone(),
            exposed: exposed.into(),
            digest: digest(listed.text()),
            template: (*list == Method::ListTemplates).then(|| UriTemplate::parse(&entry.id).ok()).flatten(),
            tasks,
            withheld,
            spellings: OnceLock::new(),
            listed,
            hints,
            access,
            config,
            public,
        }
    }

    pub fn composite(&self) -> Option<&Arc<Composite>> {
        self.config.as_ref()?.composite.as_ref()
    }

    pub fn spellings(&self) -> &Spellings {
        self.spellings
            .get_or_init(|| Spellings::of(&self.entry.declared.decode::<Value>().unwrap_or_default()["inputSchema"]))
    }

    /// Checks and corrects a call's arguments, and adds the fixed ones.
    pub fn admit(&self, request: &mut Request) -> Result<(), Refusal> {
        let (Some(tool), Some(public)) = (&self.config, &self.public) else {
            return self.entry.contract.admit(request).map_err(Refusal::misfit);
        };
        let wrong = |why: String| {
            Error::new(ErrorKind::InvalidArguments, format!("invalid arguments for {:?}:\n- {why}", self.exposed))
        };
        public.admit(request).map_err(Refusal::misfit)?;
        let arguments = request.arguments().map_or(Ok(Object::new()), Json::to_object);
        let mut arguments = arguments.map_err(|error| Refusal::misfit(wrong(error.to_string())))?;
        if let Some((key, _)) = arguments.iter().find(|(key, _)| tool.concealed().any(|name| fold(name) == fold(key))) {
            let error = wrong(format!("there is no argument {key:?}; leave it out"));
            return Err(Refusal::new("it sends an argument that is fixed or hidden", error));
        }
        tool.fixed.iter().for_each(|(name, value)| arguments.set(name.clone(), value.clone()));
        request.params.fields.set("arguments", arguments);
        // The details would quote a fixed value, which may be a secret.
        self.entry.contract.admit(request).map_err(|error| {
            let misfit = "the tool's schema does not accept what `fixed` and `hidden` make of the arguments";
            let named = Vec::from_iter(tool.concealed().filter(|name| error.to_string().contains(*name)));
            let error = Error::new(ErrorKind::Internal, format!("{misfit}; tell the gateway's operator"));
            Refusal::new(format!("{misfit}; check {named:?}"), error)
        })
    }
}

/// The schema without the arguments that callers do not see, and whether one of those is nearly, but
/// not quite, one that it has. The real one would be left to the caller.
fn conceal(mut schema: Object, tool: &ToolConfig, name: &str, note: &mut dyn FnMut(String)) -> (Json, bool) {
    let mut properties = object(&schema, "properties");
    let mut required: Vec<String> = schema.get("required").and_then(|names| names.decode().ok()).unwrap_or_default();
    let absent = Vec::from_iter(tool.concealed().filter(|argument| properties.remove(argument).is_none()));
    let mut is_misspelled = false;
    for argument in absent {
        let near = properties
            .iter()
            .find(|(other, _)| strsim::normalized_damerau_levenshtein(&fold(other), &fold(argument)) >= 0.75);
        is_misspelled |= near.is_some();
        note(match near {
            Some((near, _)) => {
                format!("the tool {name:?} is withheld, since it has no argument {argument:?}; did you mean {near:?}?")
            }
            None => format!(
                "the tool {name:?} has no argument {argument:?} in its `properties`; check `fixed` and `hidden`"
            ),
        });
    }
    for argument in
        tool.hidden.iter().filter(|it| required.contains(it) && tool.fixed.iter().all(|(fixed, _)| fixed != *it))
    {
        note(format!("the tool {name:?} needs the `hidden` argument {argument:?}; give it a value under `fixed`"));
    }
    required.retain(|name| tool.concealed().all(|argument| argument != name));
    schema.remove("required");
    if !required.is_empty() {
        schema.set("required", json!(required));
    }
    (schema.with("properties", properties).into(), is_misspelled)
}
