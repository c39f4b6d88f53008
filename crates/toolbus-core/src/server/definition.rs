//! A declaration together with the function behind it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use toolbus_protocol::types::*;
use toolbus_protocol::{Json, Payload};

use super::function::Callable;
use super::{App, Function, PromptOutput, ResourceOutput, ToolOutput};
use crate::{Access, Principal, Request};

/// A tool, built without the macro.
///
/// ```
/// # use toolbus_core::server::{Args, ToolDef};
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Sum { a: f64, b: f64 }
///
/// let add = ToolDef::new("add", |Args(sum): Args<Sum>| async move { Ok(sum.a + sum.b) })
///     .description("Add two numbers.")
///     .read_only();
/// ```
#[derive(Clone)]
#[must_use]
pub struct ToolDef {
    pub(super) declared: Tool,
    pub(super) callable: Callable,
    pub(super) access: Access,
    pub(super) requires: Option<ClientCapabilities>,
    pub(super) enabled: bool,
    pub(super) page: Option<(Arc<App>, Arc<ResourceDef>)>,
}

toolbus_protocol::opaque_debug!(ToolDef: declared, enabled);

impl ToolDef {
    /// A tool whose schemas come from the function's [`Args`](super::Args) and its return type.
    pub fn new<P, M, F: Function<P, Output: ToolOutput<M>>>(name: &str, function: F) -> Self {
        let output = F::Output::schema();
        let structured = output.is_some();
        let (mut callable, arguments) =
            Callable::new(function, move |_| move |output: F::Output| output.into_result(structured));
        let mut declared = Tool::new(name, arguments.finish());
        declared.output_schema = output;
        callable.needs.questions.iter_mut().for_each(|question| question.take_defaults(&declared.input_schema));
        declared.execution = callable.needs.detaches.then(|| ToolExecution::new().task_support(TaskSupport::Optional));
        Self { declared, callable, access: Access::default(), requires: None, enabled: true, page: None }
    }

    /// Replaces the input schema with one that is published as it is written.
    pub fn input_schema(mut self, schema: impl Into<Json>) -> Self {
        self.declared.input_schema = schema.into();
        self
    }

    /// Replaces the output schema with one that is published as it is written.
    pub fn output_schema(mut self, schema: impl Into<Json>) -> Self {
        self.declared.output_schema = Some(schema.into());
        self
    }

    /// Says that the tool changes nothing.
    pub fn read_only(self) -> Self {
        self.hint(|hints| hints.read_only_hint(true))
    }

    /// Says that the tool may delete or overwrite.
    pub fn destructive(self) -> Self {
        self.hint(|hints| hints.destructive_hint(true))
    }

    /// Says that the tool writes, but only adds.
    pub fn additive(self) -> Self {
        self.hint(|hints| hints.destructive_hint(false))
    }

    /// Says that a repeated call has no further effect.
    pub fn idempotent(self) -> Self {
        self.hint(|hints| hints.idempotent_hint(true))
    }

    /// Says that the tool stays within a closed system, unlike a web search.
    pub fn closed_world(self) -> Self {
        self.hint(|hints| hints.open_world_hint(false))
    }

    /// Runs each call as a task, if the caller supports tasks. Other callers wait for the result.
    ///
    /// After a crash, the task runs again if the tool is idempotent or read-only, and otherwise fails.
    pub fn task(mut self) -> Self {
        self.declared.execution.get_or_insert(ToolExecution::new().task_support(TaskSupport::Optional));
        self
    }

    /// Like [`ToolDef::task`], but refuses a caller who does not support tasks.
    pub fn requires_task(mut self) -> Self {
        self.declared.execution = Some(ToolExecution::new().task_support(TaskSupport::Required));
        self
    }

    pub(super) fn task_support(&self) -> Option<&TaskSupport> {
        self.declared.execution.as_ref()?.task_support.as_ref()
    }

    pub(super) fn is_idempotent(&self) -> bool {
        self.declared.annotations.as_ref().is_some_and(ToolAnnotations::allow_repeats)
    }

    fn hint(mut self, set: impl FnOnce(ToolAnnotations) -> ToolAnnotations) -> Self {
        self.declared.annotations = Some(set(self.declared.annotations.take().unwrap_or_default()));
        self
    }

    /// Refuses a client that lacks these capabilities, before the function runs.
    pub fn requires(mut self, capabilities: ClientCapabilities) -> Self {
        self.requires = Some(capabilities);
        self
    }
}

/// A prompt, built without the macro.
///
/// ```
/// # use toolbus_core::server::PromptDef;
/// let standup = PromptDef::new("standup", || async { Ok("List what I finished yesterday.") });
/// ```
#[derive(Clone)]
#[must_use]
pub struct PromptDef {
    pub(super) declared: Prompt,
    pub(super) callable: Callable,
    pub(super) access: Access,
    pub(super) schema: Json,
}

toolbus_protocol::opaque_debug!(PromptDef: declared);

impl PromptDef {
    /// A prompt whose arguments come from the function's [`Args`](super::Args). They arrive as
    /// strings, and are converted to the types of the fields.
    pub fn new<P, F: Function<P, Output: PromptOutput>>(name: &str, function: F) -> Self {
        let (callable, arguments) =
            Callable::new(function, |_| |output: F::Output| Ok(Payload::encode(&output.into_result())?));
        let schema = arguments.finish();
        let argument = |(name, required, property): (String, bool, Value)| {
            let mut argument = PromptArgument::new(name).required(required);
            argument.description = property["description"].as_str().map(String::from);
            argument
        };
        let mut declared = Prompt::new(name);
        declared.arguments =
            Some(properties(&schema).into_iter().map(argument).collect()).filter(|all: &Vec<_>| !all.is_empty());
        Self { declared, callable, access: Access::default(), schema }
    }
}

/// The name of each property, whether it is required, and its schema.
pub(super) fn properties(schema: &Json) -> Vec<(String, bool, Value)> {
    let schema = schema.to_object().unwrap_or_default();
    let required: Vec<String> = schema.get("required").and_then(|names| names.decode().ok()).unwrap_or_default();
    let all = schema.get("properties").and_then(|all| all.to_object().ok()).unwrap_or_default();
    all.iter()
        .map(|(name, one)| (name.into(), required.iter().any(|other| other == name), one.decode().unwrap_or_default()))
        .collect()
}

/// A resource or, if its URI has `{variables}`, a resource template, built without the macro.
///
/// ```
/// # use toolbus_core::server::ResourceDef;
/// let policy = ResourceDef::new("desk://policy", "policy", || async { Ok("Refunds within 30 days.") })
///     .mime_type("text/plain");
/// ```
#[derive(Clone)]
#[must_use]
pub struct ResourceDef {
    pub(super) declared: Resource,
    pub(super) callable: Callable,
    pub(super) access: Access,
    pub(super) schema: Json,
    pub(super) cache: Option<(Duration, CacheScope)>,
}

toolbus_protocol::opaque_debug!(ResourceDef: declared);

/// These carry the declared media type and metadata to where the output is encoded.
pub(super) const MIME_TYPE: &str = "mimeType";
pub(super) const DECLARED_META: &str = "declaredMeta";

impl ResourceDef {
    /// A resource. The template's variables are the function's [`Args`](super::Args).
    pub fn new<P, M, F: Function<P, Output: ResourceOutput<M>>>(uri: &str, name: &str, function: F) -> Self {
        let (callable, arguments) = Callable::new(function, |request: &Request| {
            let uri: Arc<str> = request.target().unwrap_or_default().into();
            let mime_type = request.params.fields.get_str(MIME_TYPE).map(String::from);
            let meta: Map =
                request.params.fields.get(DECLARED_META).and_then(|it| it.decode().ok()).unwrap_or_default();
            move |output: F::Output| {
                let mut result = output.into_result(&uri, mime_type.as_deref())?;
                // Hosts read an app's policy from its content, and not from the list.
                for part in result.contents.iter_mut().filter(|part| part.uri == *uri) {
                    part.mime_type = part.mime_type.take().or(mime_type.clone());
                    for (key, value) in &meta {
                        part.meta.get_or_insert_default().entry(key).or_insert(value.clone());
                    }
                }
                Ok(Payload::encode(&result)?)
            }
        });
        Self {
            declared: Resource::new(uri, name),
            callable,
            access: Access::default(),
            schema: arguments.finish(),
            cache: None,
        }
    }

    /// Sets the media type of the content.
    pub fn mime_type(mut self, mime_type: &str) -> Self {
        self.declared.mime_type = Some(mime_type.into());
        self
    }

    /// Says who the content is for, and how much it matters.
    pub fn annotations(mut self, annotations: Annotations) -> Self {
        self.declared.annotations = Some(annotations);
        self
    }

    /// Lets clients cache the content for `ttl`. By default they must not cache it.
    pub fn cache(mut self, ttl: Duration, scope: CacheScope) -> Self {
        self.cache = Some((ttl, scope));
        self
    }
}

macro_rules! common_setters {
    ($($definition:ty),*) => {$(
        impl $definition {
            /// Sets the display name.
            pub fn title(mut self, title: &str) -> Self {
                self.declared.title = Some(title.into());
                self
            }

            /// Says what it is for.
            pub fn description(mut self, description: &str) -> Self {
                self.declared.description = Some(description.into());
                self
            }

            /// Requires this OAuth scope. A caller who lacks it is told to request it.
            pub fn scope(mut self, scope: &str) -> Self {
                self.access = self.access.scope(scope);
                self
            }

            /// Shows the item only to callers for whom this function returns true. To the others it does not exist.
            pub fn allow(mut self, predicate: impl Fn(&Principal) -> bool + Send + Sync + 'static) -> Self {
                self.access = self.access.allow(predicate);
                self
            }

            /// Adds an icon.
            pub fn icon(mut self, icon: impl Into<Icon>) -> Self {
                self.declared.icons.get_or_insert_default().push(icon.into());
                self
            }

            /// Adds a member to the declaration's `_meta`.
            pub fn meta(mut self, key: &str, value: impl Into<Value>) -> Self {
                self.declared.meta.get_or_insert_default().insert(key.into(), value.into());
                self
            }
        }
    )*};
}

common_setters!(ToolDef, PromptDef, ResourceDef);
