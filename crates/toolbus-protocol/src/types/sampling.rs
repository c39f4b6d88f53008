//! Requests to the client's model.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::content::joined_text;
use super::{Content, Map, Role, Tool, open_enum, wire_struct};
use crate::Json;

wire_struct! {
    /// The params of `sampling/createMessage`.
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
    #[derive(Default)]
    ModelHint {} optional {
        /// A part of its name.
        name: String,
    }
}

wire_struct! {
    /// Whether the model uses tools.
    #[derive(Default)]
    ToolChoice {} optional {
        /// `auto`, `required` or `none`.
        mode: String,
    }
}

wire_struct! {
    /// The model's wish to call a tool.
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
