//! Requests to the client's model.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::content::joined_text;
use super::{Content, Map, Role, Tool, open_enum, wire_struct};
use crate::Json;

wire_struct! {
    /// The params of `sampling/createMessage`.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{SampleParams, SamplingMessage};
    /// let request = SampleParams::new([SamplingMessage::user("Name this mug.")], 50).system_prompt("Be brief.");
    /// assert_eq!(json!(request)["maxTokens"], 50);
    /// ```
    SampleParams {
        /// The conversation so far.
        messages: Vec<SamplingMessage>,
        /// The longest reply wanted, in tokens.
        max_tokens: u64,
    } optional {
        /// A system prompt, which the client may change or drop.
        system_prompt: String,
        /// What matters in the choice of model.
        model_preferences: ModelPreferences,
        /// `none`, `thisServer` or `allServers`.
        include_context: String,
        /// The sampling temperature.
        temperature: f64,
        /// Text that ends the reply.
        stop_sequences: Vec<String>,
        /// Settings for the model's provider.
        metadata: Map,
        /// Tools that the model may ask for.
        tools: Vec<Tool>,
        /// Whether it must.
        tool_choice: ToolChoice,
    }
}

/// One block or several. The wire has both forms, and older revisions only the first.
///
/// ```
/// # use toolbus_protocol::types::SamplingContent;
/// assert_eq!(SamplingContent::from("Hello.").blocks().len(), 1);
/// assert_eq!(SamplingContent::Many(vec!["Hello.".into(), "Goodbye.".into()]).text(), "Hello.\nGoodbye.");
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum SamplingContent {
    /// A single block.
    One(Box<Content>),
    /// An array of blocks.
    Many(Vec<Content>),
}

impl SamplingContent {
    /// The blocks.
    pub fn blocks(&self) -> &[Content] {
        match self {
            Self::One(block) => std::slice::from_ref(block),
            Self::Many(blocks) => blocks,
        }
    }

    /// The text blocks, one to a line.
    pub fn text(&self) -> String {
        joined_text(self.blocks())
    }
}

impl<T: Into<Content>> From<T> for SamplingContent {
    fn from(block: T) -> Self {
        Self::One(Box::new(block.into()))
    }
}

impl<'de> Deserialize<'de> for SamplingContent {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        match Value::deserialize(reader)? {
            blocks @ Value::Array(_) => serde_json::from_value(blocks).map(Self::Many),
            block => serde_json::from_value(block).map(Self::One),
        }
        .map_err(serde::de::Error::custom)
    }
}

wire_struct! {
    /// One turn of a conversation.
    ///
    /// ```
    /// # use toolbus_protocol::types::{Role, SamplingMessage};
    /// let turn = SamplingMessage::user("Name this mug.");
    /// assert_eq!(turn.role, Role::User);
    /// assert_eq!(turn.content.text(), "Name this mug.");
    /// ```
    SamplingMessage {
        /// Who speaks.
        role: Role,
        /// What is said.
        content: SamplingContent,
    } optional {
        /// Metadata.
        meta as "_meta": Map,
    }
}

impl SamplingMessage {
    /// A turn of the user's.
    pub fn user(content: impl Into<SamplingContent>) -> Self {
        Self::new(Role::User, content.into())
    }
}

wire_struct! {
    /// The model's reply.
    ///
    /// ```
    /// # use toolbus_protocol::types::{SampleResult, StopReason};
    /// let reply = SampleResult::assistant("small-1", "The Early Bird").stop_reason(StopReason::EndTurn);
    /// assert_eq!(reply.model, "small-1");
    /// assert_eq!(reply.content.text(), "The Early Bird");
    /// ```
    SampleResult {
        /// Who speaks.
        role: Role,
        /// What is said.
        content: SamplingContent,
        /// The model that replied.
        model: String,
    } optional {
        /// Why it stopped.
        stop_reason: StopReason,
        /// Metadata.
        meta as "_meta": Map,
    }
}

impl SampleResult {
    /// A reply from `model`.
    pub fn assistant(model: &str, content: impl Into<SamplingContent>) -> Self {
        Self::new(Role::Assistant, content.into(), model)
    }
}

open_enum! {
    /// Why a model stopped.
    ///
    /// ```
    /// # use toolbus_protocol::types::StopReason;
    /// assert_eq!(StopReason::from("maxTokens"), StopReason::MaxTokens);
    /// assert_eq!(StopReason::from("refusal"), StopReason::Other("refusal".into()));
    /// ```
    StopReason {
        /// It was done.
        EndTurn = "endTurn",
        /// It wrote a stop sequence.
        StopSequence = "stopSequence",
        /// It reached the limit.
        MaxTokens = "maxTokens",
        /// It wants tools called.
        ToolUse = "toolUse",
    }
}

wire_struct! {
    /// What matters in the choice of model. Priorities run from 0 to 1.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ModelPreferences, SampleParams, SamplingMessage};
    /// let cheap = ModelPreferences::new().cost_priority(1.0);
    /// let request = SampleParams::new([SamplingMessage::user("Name this mug.")], 50).model_preferences(cheap);
    /// assert_eq!(json!(request)["modelPreferences"], json!({ "costPriority": 1.0 }));
    /// ```
    #[derive(Default)]
    ModelPreferences {} optional {
        /// Models to prefer, in order.
        hints: Vec<ModelHint>,
        /// How much a low price matters.
        cost_priority: f64,
        /// How much speed matters.
        speed_priority: f64,
        /// How much ability matters.
        intelligence_priority: f64,
    }
}

wire_struct! {
    /// A model to prefer.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ModelHint, ModelPreferences};
    /// let preferences = ModelPreferences::new().hints([ModelHint::new().name("small")]);
    /// assert_eq!(json!(preferences), json!({ "hints": [{ "name": "small" }] }));
    /// ```
    #[derive(Default)]
    ModelHint {} optional {
        /// A part of its name.
        name: String,
    }
}

wire_struct! {
    /// Whether the model uses tools.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{SampleParams, SamplingMessage, Tool, ToolChoice};
    /// let request = SampleParams::new([SamplingMessage::user("What is in stock?")], 200)
    ///     .tools([Tool::new("stock", json!({ "type": "object" }))])
    ///     .tool_choice(ToolChoice::new().mode("required"));
    /// assert_eq!(json!(request)["toolChoice"], json!({ "mode": "required" }));
    /// ```
    #[derive(Default)]
    ToolChoice {} optional {
        /// `auto`, `required` or `none`.
        mode: String,
    }
}

wire_struct! {
    /// The model's wish to call a tool.
    ///
    /// ```
    /// # use toolbus_protocol::types::{Content, Map, SampleResult, ToolUseContent};
    /// let reply = SampleResult::assistant("small-1", ToolUseContent::new("call-1", "stock", Map::new()));
    /// assert!(matches!(reply.content.blocks(), [Content::ToolUse(call)] if call.name == "stock"));
    /// ```
    ToolUseContent {
        /// Pairs the call with its result.
        id: String,
        /// The tool.
        name: String,
        /// The arguments.
        input: Map,
    } optional {
        /// Metadata.
        meta as "_meta": Map,
    }
}

wire_struct! {
    /// The result of a [`ToolUseContent`].
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{Content, SamplingMessage, ToolResultContent};
    /// let turn = SamplingMessage::user(ToolResultContent::new("call-1", [Content::from("3 mugs")]));
    /// assert_eq!(json!(turn)["content"]["toolUseId"], "call-1");
    /// ```
    ToolResultContent {
        /// The `id` of the call.
        tool_use_id: String,
        /// What the model reads.
        content: Vec<Content>,
    } optional {
        /// The same as data.
        structured_content: Json,
        /// Whether the tool failed.
        is_error: bool,
        /// Metadata.
        meta as "_meta": Map,
    }
}
