//! A set of declarations that are registered together.

use std::any::type_name;
use std::sync::Arc;

use serde::Serialize;
use toolbus_protocol::Payload;
use toolbus_protocol::types::{CompleteResult, Completion, Map};

use super::filing::Filed;
use super::function::{Callable, Cloned};
use super::{Amendment, Function, PromptDef, ResourceDef, ToolDef};
use crate::{Error, ErrorKind, Result};

/// The specification's cap on the suggestions in one result.
const MAX_SUGGESTIONS: usize = 100;

/// Tools, prompts, resources and the like, to be added to a server in one step.
///
/// ```
/// # use toolbus_core::server::{Items, Server, ToolDef};
/// let items = Items::new().tool(ToolDef::new("ping", || async { Ok("pong") }));
/// let server = Server::new("demo", "1.0.0").items(items);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Items {
    pub(super) tools: Vec<Arc<ToolDef>>,
    pub(super) prompts: Vec<Arc<PromptDef>>,
    pub(super) resources: Vec<Arc<ResourceDef>>,
    /// By the prompt's name or the template, and the argument.
    pub(super) completions: Vec<((String, String), Callable)>,
    pub(super) methods: Vec<(String, Callable)>,
    pub(super) extensions: Map,
    pub(super) amendments: Vec<(String, Amendment)>,
    /// Reported when the set is registered, so that building one never fails.
    pub(super) faults: Vec<Error>,
}

toolbus_protocol::opaque_debug!(Items);

impl Items {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tool: a function with `#[tool]`, or a [`ToolDef`].
    pub fn tool<M>(mut self, tool: impl Definition<ToolDef, M>) -> Self {
        keep(tool.define_all(), &mut self.tools, &mut self.faults);
        self
    }

    /// Adds a prompt: a function with `#[prompt]`, or a [`PromptDef`].
    pub fn prompt<M>(mut self, prompt: impl Definition<PromptDef, M>) -> Self {
        keep(prompt.define_all(), &mut self.prompts, &mut self.faults);
        self
    }

    /// Adds a resource or a template: a function with `#[resource]`, or a [`ResourceDef`].
    pub fn resource<M>(mut self, resource: impl Definition<ResourceDef, M>) -> Self {
        keep(resource.define_all(), &mut self.resources, &mut self.faults);
        self
    }

    /// Suggests values for an argument of a prompt, or a variable of a template. `of` is the
    /// prompt's name or the template. The function can take `CompleteParams`. A closure is cloned for each call.
    ///
    /// An argument whose type is a plain enum gets suggestions without this.
    ///
    /// ```
    /// # use toolbus_core::server::Items;
    /// # use toolbus_protocol::types::CompleteParams;
    /// let items = Items::new().completion("summary", "language", async |typed: CompleteParams| {
    ///     let known = ["English", "French"].map(String::from);
    ///     Ok(known.into_iter().filter(|language| language.starts_with(&typed.argument.value)).collect())
    /// });
    /// ```
    pub fn completion<P, F>(self, of: &str, argument: &str, suggest: F) -> Self
    where
        Cloned<F>: Function<P, Output = Vec<String>>,
    {
        self.completion_by(of, argument, Cloned(suggest))
    }

    pub(super) fn completion_by<P>(
        mut self,
        of: &str,
        argument: &str,
        suggest: impl Function<P, Output = Vec<String>>,
    ) -> Self {
        self.completions.push(((of.into(), argument.into()), Callable::new(suggest, |_| suggestions).0));
        self
    }

    /// Answers a method that the protocol does not have, such as one of an extension. The
    /// function can take the [`Request`](crate::Request), and returns what serializes to an object.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_core::{client::Client, server::{Items, Server}, transport::Memory};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
    /// let items = Items::new().method("shop/status", || async { Ok(json!({ "open": true })) });
    /// # let server = Server::new("shop", "1.0.0").items(items);
    /// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
    /// let status: serde_json::Value = client.request("shop/status", ()).await?;
    /// assert_eq!(status["open"], true);
    /// # Ok(()) }
    /// ```
    pub fn method<P, F: Function<P, Output: Serialize>>(mut self, name: &str, answer: F) -> Self {
        let (callable, _) = Callable::new(answer, |_| |output: F::Output| Ok(Payload::encode(&output)?));
        self.methods.push((name.into(), callable));
        self
    }

    /// Declares the extension that these items belong to. Clients learn of it only if you add the items before the
    /// server starts.
    pub fn extension(mut self, id: &str, settings: Map) -> Self {
        self.extensions.insert(id.into(), settings.into());
        self
    }

    /// Overrides parts of the declaration of a tool, which may come from another set.
    pub fn amend(mut self, tool: &str, amendment: Amendment) -> Self {
        self.amendments.push((tool.into(), amendment));
        self
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.tools.extend(other.tools);
        self.prompts.extend(other.prompts);
        self.resources.extend(other.resources);
        self.completions.extend(other.completions);
        self.methods.extend(other.methods);
        self.extensions.extend(other.extensions);
        self.amendments.extend(other.amendments);
        self.faults.extend(other.faults);
    }
}

fn keep<T>(definitions: Result<Vec<T>>, all: &mut Vec<Arc<T>>, faults: &mut Vec<Error>) {
    match definitions {
        Ok(definitions) => all.extend(definitions.into_iter().map(Arc::new)),
        Err(fault) => faults.push(fault),
    }
}

pub(super) fn suggestions(mut values: Vec<String>) -> Result<Payload> {
    let total = values.len();
    values.truncate(MAX_SUGGESTIONS);
    let completion = Completion::new(values).total(total as u64).has_more(total > MAX_SUGGESTIONS);
    Ok(Payload::encode(&CompleteResult::new(completion))?)
}

/// A type whose methods are tools, prompts or resources. `#[items]` on an `impl` block implements it.
///
/// ```
/// # use std::sync::Arc;
/// # use toolbus_core::{client::Client, server::{Declare, Items, Server, ToolDef}, transport::Memory};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// struct Shop { hours: &'static str }
///
/// impl Declare for Shop {
///     fn items(self: Arc<Self>) -> Items {
///         Items::new().tool(ToolDef::new("hours", move || std::future::ready(Ok(self.hours))))
///     }
/// }
///
/// let server = Server::new("shop", "1.0.0").items(Shop { hours: "9 to 5" });
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// assert_eq!(client.call_tool("hours", ()).await?.text(), "9 to 5");
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` declares no items", note = "put `#[items]` on its `impl` block")]
pub trait Declare: Send + Sync + 'static {
    /// The items, which share `self`.
    fn items(self: Arc<Self>) -> Items;
}

impl<T: Declare> From<T> for Items {
    fn from(value: T) -> Self {
        Arc::new(value).items()
    }
}

impl<T: Declare> From<Arc<T>> for Items {
    fn from(value: Arc<T>) -> Self {
        value.items()
    }
}

/// A `D`, such as a [`ToolDef`], or a function with the attribute that declares one. `M` is inferred.
///
/// ```
/// # use toolbus_core::{Result, server::{Definition, Server, ToolDef}};
/// fn branded<M>(tool: impl Definition<ToolDef, M>) -> Result<ToolDef> {
///     Ok(tool.define()?.icon("https://example.com/shop.png"))
/// }
///
/// let server = Server::new("shop", "1.0.0").tool(branded(ToolDef::new("ping", || async { Ok("pong") }))?);
/// # Ok::<(), toolbus_core::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `{D}`",
    note = "pass a function with `#[tool]`, `#[prompt]` or `#[resource]`, or a definition of the right kind"
)]
pub trait Definition<D, M>: Sized {
    /// The definition, which can then be changed further. It fails for a function that has the attribute more than once.
    fn define(self) -> Result<D>;

    #[doc(hidden)]
    fn define_all(self) -> Result<Vec<D>> {
        Ok(vec![self.define()?])
    }
}

#[doc(hidden)]
#[derive(Debug)]
pub struct Built;
#[doc(hidden)]
#[derive(Debug)]
pub struct Attributed;

impl<D> Definition<D, Built> for D {
    fn define(self) -> Result<D> {
        Ok(self)
    }
}

impl<D: 'static, F: Copy + 'static> Definition<D, Attributed> for F {
    fn define(self) -> Result<D> {
        let only = <[D; 1]>::try_from(Definition::<D, Attributed>::define_all(self)?).map(|[only]| only);
        only.map_err(|_| misdeclared::<F, D>(|kind| format!("has several `#[{kind}]`; register the function itself")))
    }

    fn define_all(self) -> Result<Vec<D>> {
        let all = Some(Filed::find::<F, D>()).filter(|all| !all.is_empty());
        all.ok_or_else(|| misdeclared::<F, D>(|kind| format!("is registered as a {kind}; put `#[{kind}]` on it")))
    }
}

fn misdeclared<F, D>(fault: fn(&str) -> String) -> Error {
    let kind = type_name::<D>().rsplit("::").next().unwrap_or_default().replace("Def", "").to_lowercase();
    Error::new(ErrorKind::Setup, format!("`{}` {}", type_name::<F>(), fault(&kind)))
}
