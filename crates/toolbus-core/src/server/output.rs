//! The types that a function can return.
//!
//! The `M` of these traits is inferred. It keeps the implementation for every serializable type
//! apart from those for the protocol's own types.

use std::any::Any;

use schemars::JsonSchema;
use serde::Serialize;
use toolbus_protocol::types::*;
use toolbus_protocol::{Json, Object, Payload};

use crate::schema::output_schema;
use crate::{Error, Result};

#[doc(hidden)]
#[derive(Debug)]
pub struct Data;
#[doc(hidden)]
#[derive(Debug)]
pub struct Wire;

/// What a tool can return.
///
/// | Type | Result |
/// |---|---|
/// | A string | One block of text |
/// | `()` or `None` | No content |
/// | Another `Serialize + JsonSchema` type | Structured content and its text, with an output schema |
/// | [`Summarized`] | Structured content with a text of your own, and an output schema |
/// | [`Image`], [`Audio`], [`Resource`] (a link), [`ResourceContents`], [`Content`], or a `Vec` of one | Those blocks |
/// | [`CallToolResult`] | Itself |
///
/// ```
/// # use toolbus_core::{client::Client, server::{Server, ToolDef}, transport::Memory};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// #[derive(serde::Serialize, schemars::JsonSchema)]
/// struct Stock { mugs: u32 }
///
/// let server = Server::new("shop", "1.0.0").tool(ToolDef::new("stock", || async { Ok(Stock { mugs: 3 }) }));
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// assert_eq!(client.call_tool("stock", ()).await?.data::<serde_json::Value>()?["mugs"], 3);
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    note = "return a string, a content type such as `Image`, or a type with `#[derive(Serialize, JsonSchema)]`"
)]
pub trait ToolOutput<M>: Sized {
    #[doc(hidden)]
    fn schema() -> Option<Json> {
        None
    }

    /// `structured` says that the tool declares an output schema.
    #[doc(hidden)]
    fn into_result(self, structured: bool) -> Result<Payload>;
}

impl<T: Serialize + JsonSchema + 'static> ToolOutput<Data> for T {
    fn schema() -> Option<Json> {
        output_schema::<T>()
    }

    fn into_result(self, structured: bool) -> Result<Payload> {
        if let Some(text) = (&self as &dyn Any).downcast_ref::<String>().filter(|_| !structured) {
            return Ok(Payload::tool_text(text));
        }
        let data = Json::encode(&self)?;
        let (is_text, silent) = (data.text().starts_with('"'), data.is_null());
        let mut result = match silent {
            true => Object::new().with("content", Json::from_iter([])).into(),
            false => Payload::tool_text(data.as_str().as_deref().unwrap_or(data.text())),
        };
        if structured || !(is_text || silent) {
            result.fields.set("structuredContent", data);
        }
        Ok(result)
    }
}

/// A tool's result with a short text for the model, and typed data for a page or a program.
///
/// ```
/// # use toolbus_core::{client::Client, server::{Server, Summarized, ToolDef}, transport::Memory};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// #[derive(serde::Serialize, schemars::JsonSchema)]
/// struct Sales { by_day: Vec<u32> }
///
/// let sales = ToolDef::new("sales", || async { Ok(Summarized::new("Sales rose.", Sales { by_day: vec![3, 8] })) });
/// # let server = Server::new("shop", "1.0.0").tool(sales);
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// assert_eq!(client.call_tool("sales", ()).await?.text(), "Sales rose.");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Summarized<T> {
    text: String,
    data: T,
}

impl<T> Summarized<T> {
    /// Pairs a text with data. A host that shows no page uses only the text, so the text must make sense alone.
    pub fn new(text: impl Into<String>, data: T) -> Self {
        Self { text: text.into(), data }
    }
}

impl<T: Serialize + JsonSchema + 'static> ToolOutput<Wire> for Summarized<T> {
    fn schema() -> Option<Json> {
        output_schema::<T>()
    }

    fn into_result(self, _: bool) -> Result<Payload> {
        let mut result = Payload::tool_text(&self.text);
        result.fields.set("structuredContent", Json::encode(&self.data)?);
        Ok(result)
    }
}

impl ToolOutput<Wire> for CallToolResult {
    fn into_result(self, _: bool) -> Result<Payload> {
        Ok(self.try_into()?)
    }
}

macro_rules! blocks {
    ($($block:ty),*) => {$(
        impl ToolOutput<Wire> for $block {
            fn into_result(self, structured: bool) -> Result<Payload> {
                ToolOutput::<Wire>::into_result(vec![self], structured)
            }
        }

        impl ToolOutput<Wire> for Vec<$block> {
            fn into_result(self, _: bool) -> Result<Payload> {
                Ok(CallToolResult::new(Vec::from_iter(self.into_iter().map(Content::from))).try_into()?)
            }
        }
    )*};
}

blocks!(Content, Image, Audio, Resource, ResourceContents);

/// What a prompt can return: a string, which becomes a message from the user, one or more
/// [`PromptMessage`]s, or a [`GetPromptResult`].
///
/// ```
/// # use toolbus_core::{client::Client, server::{PromptDef, Server}, transport::Memory};
/// # use toolbus_protocol::types::PromptMessage;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// let support = PromptDef::new("support", || async {
///     Ok(vec![PromptMessage::user("My order is late."), PromptMessage::assistant("What is its number?")])
/// });
/// # let server = Server::new("shop", "1.0.0").prompt(support);
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// assert_eq!(client.get_prompt("support", ()).await?.messages.len(), 2);
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    message = "a prompt cannot return `{Self}`",
    note = "return a `String`, a `PromptMessage`, a `Vec<PromptMessage>` or a `GetPromptResult`"
)]
pub trait PromptOutput {
    #[doc(hidden)]
    fn into_result(self) -> GetPromptResult;
}

impl PromptOutput for GetPromptResult {
    fn into_result(self) -> Self {
        self
    }
}

impl PromptOutput for Vec<PromptMessage> {
    fn into_result(self) -> GetPromptResult {
        GetPromptResult::new(self)
    }
}

impl PromptOutput for PromptMessage {
    fn into_result(self) -> GetPromptResult {
        GetPromptResult::new([self])
    }
}

impl PromptOutput for String {
    fn into_result(self) -> GetPromptResult {
        GetPromptResult::new([PromptMessage::user(self)])
    }
}

impl PromptOutput for &'static str {
    fn into_result(self) -> GetPromptResult {
        GetPromptResult::new([PromptMessage::user(self)])
    }
}

/// What a resource can return.
///
/// | Type | Result |
/// |---|---|
/// | A string | Text |
/// | `Vec<u8>` | A blob |
/// | `None` | The error for a resource that does not exist |
/// | Another `Serialize + JsonSchema` type | JSON text |
/// | [`ResourceContents`], a `Vec` of them, or [`ReadResourceResult`] | Itself |
///
/// ```
/// # use toolbus_core::{client::Client, server::{ResourceDef, Server}, transport::Memory};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// let server = Server::new("shop", "1.0.0")
///     .resource(ResourceDef::new("shop://hours", "hours", || async { Ok("9 to 5") }))
///     .resource(ResourceDef::new("shop://sale", "sale", || async { Ok(None::<String>) }));
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// assert_eq!(client.read_resource("shop://hours").await?.text(), "9 to 5");
/// assert!(client.read_resource("shop://sale").await.is_err());
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    message = "a resource cannot return `{Self}`",
    note = "return a `String`, a `Vec<u8>`, `ResourceContents`, or a type with `#[derive(Serialize, JsonSchema)]`"
)]
pub trait ResourceOutput<M> {
    #[doc(hidden)]
    fn into_result(self, uri: &str, mime_type: Option<&str>) -> Result<ReadResourceResult>;
}

impl<T: Serialize + JsonSchema + 'static> ResourceOutput<Data> for T {
    fn into_result(self, uri: &str, mime_type: Option<&str>) -> Result<ReadResourceResult> {
        let any: &dyn Any = &self;
        let bytes = any.downcast_ref::<Vec<u8>>().or_else(|| any.downcast_ref::<Option<Vec<u8>>>()?.as_ref());
        let (contents, usual) = match bytes {
            Some(bytes) => (ResourceContents::from_bytes(uri, bytes), "application/octet-stream"),
            None => match Json::encode(&self)? {
                data if data.is_null() => return Err(Error::resource_not_found(uri)),
                data => match data.as_str() {
                    Some(text) => (ResourceContents::new(uri).text(text.into_owned()), "text/plain"),
                    None => (ResourceContents::new(uri).text(data.text()), "application/json"),
                },
            },
        };
        Ok(ReadResourceResult::new([contents.mime_type(mime_type.unwrap_or(usual))]))
    }
}

impl ResourceOutput<Wire> for ReadResourceResult {
    fn into_result(self, _: &str, _: Option<&str>) -> Result<Self> {
        Ok(self)
    }
}

impl ResourceOutput<Wire> for Vec<ResourceContents> {
    fn into_result(self, _: &str, _: Option<&str>) -> Result<ReadResourceResult> {
        Ok(ReadResourceResult::new(self))
    }
}

impl ResourceOutput<Wire> for ResourceContents {
    fn into_result(self, _: &str, _: Option<&str>) -> Result<ReadResourceResult> {
        Ok(ReadResourceResult::new([self]))
    }
}
