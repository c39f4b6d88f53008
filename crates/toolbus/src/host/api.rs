//! The forms in which the APIs of models take tools and their results.

use serde_json::{Value, json};

use super::Reply;
use super::schema::{self, Dialect};
use crate::types::{Image, Tool};
use crate::{Error, Json, Result};

/// The API of a model's provider.
///
/// ```
/// # use toolbus::{host::ModelApi, prelude::*, types::Tool};
/// let tools = ModelApi::Anthropic.tools(&[Tool::new("ping", json!({ "type": "object" }))]);
/// assert_eq!(tools[0]["input_schema"], json!({ "type": "object", "properties": {} }));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelApi {
    /// OpenAI's Chat Completions, which most other servers speak too.
    OpenAiChat {
        /// Asks for arguments that always fit. A tool whose schema cannot be strict is sent without that.
        strict: bool,
    },
    /// OpenAI's Responses.
    OpenAiResponses {
        /// As for [`ModelApi::OpenAiChat`].
        strict: bool,
    },
    /// Anthropic's Messages.
    Anthropic,
    /// Google's `generateContent`.
    Gemini,
}

/// A call as a model has made it.
pub(super) struct ToolCall {
    id: Value,
    pub name: String,
    /// An object, or its text.
    pub arguments: Value,
}

fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.mime_type, image.data)
}

impl ModelApi {
    fn dialect(self) -> Dialect {
        match self {
            Self::OpenAiChat { strict: true } | Self::OpenAiResponses { strict: true } => Dialect::Strict,
            Self::OpenAiChat { .. } | Self::OpenAiResponses { .. } => Dialect::Plain,
            Self::Anthropic => Dialect::Anthropic,
            Self::Gemini => Dialect::Gemini,
        }
    }

    /// Converts a tool's input schema to one that this API accepts. A constraint that the API forbids moves into the
    /// description.
    pub fn schema(self, tool: &Tool) -> Value {
        schema::write(&tool.input_schema, self.dialect()).0
    }

    /// The value for `tools` in a request. It is null if there is none, since some APIs refuse an empty list.
    pub fn tools(self, tools: &[Tool]) -> Value {
        let all = Value::from_iter(tools.iter().map(|tool| {
            let (name, description) = (&tool.name, tool.description.as_ref().or(tool.title.as_ref()).unwrap_or(&tool.name));
            let (schema, strict) = schema::write(&tool.input_schema, self.dialect());
            match self {
                Self::OpenAiChat { .. } => {
                    let function = json!({ "name": name, "description": description, "parameters": schema, "strict": strict });
                    json!({ "type": "function", "function": function })
                }
                Self::OpenAiResponses { .. } => {
                    json!({ "type": "function", "name": name, "description": description, "parameters": schema, "strict": strict })
                }
                Self::Anthropic => json!({ "name": name, "description": description, "input_schema": schema }),
                Self::Gemini => json!({ "name": name, "description": description, "parametersJsonSchema": schema }),
            }
        }));
        match self {
            _ if tools.is_empty() => Value::Null,
            Self::Gemini => json!([{ "functionDeclarations": all }]),
            _ => all,
        }
    }

    /// Converts the arguments that a model wrote for [`ModelApi::schema`] to those that the tool takes. `written` is an
    /// object, or the text of one.
    pub fn arguments(self, tool: Option<&Tool>, written: &Value) -> Result<Json> {
        let unfit =
            |why: String| Error::msg(format!("the arguments are not a JSON object ({why}), so the tool has not run"));
        let arguments = match written {
            Value::Null => Json::EMPTY_OBJECT,
            Value::String(text) if text.trim().is_empty() => Json::EMPTY_OBJECT,
            Value::String(text) => text.parse().map_err(|error| unfit(format!("{error}")))?,
            value => value.clone().into(),
        };
        arguments.to_object().map_err(|error| unfit(error.to_string()))?;
        Ok(tool.map_or(arguments.clone(), |tool| schema::restore(&tool.input_schema, self.dialect(), &arguments)))
    }

    /// What the model says in a response, without its thoughts.
    pub fn text(self, response: &Value) -> String {
        let turn = self.read(response).map(|(turn, _)| turn).unwrap_or_default();
        let bodies =
            turn.iter().filter(|it| it["type"] != "reasoning").map(|it| it.get("parts").unwrap_or(&it["content"]));
        let parts = bodies.flat_map(|body| body.as_array().map_or(std::slice::from_ref(body), Vec::as_slice));
        parts
            .filter(|part| part["thought"] != true)
            .filter_map(|part| part.as_str().or(part["text"].as_str()))
            .collect()
    }

    /// The model's turn as the conversation takes it, and its calls. The turn stays whole, for its signatures.
    pub(super) fn read(self, response: &Value) -> Result<(Vec<Value>, Vec<ToolCall>)> {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let call = |id: &Value, it: &Value, key: &str| {
            Some(ToolCall { id: id.clone(), name: it["name"].as_str()?.into(), arguments: it[key].clone() })
        };
        let place = match self {
            Self::OpenAiChat { .. } => "/choices/0/message",
            Self::OpenAiResponses { .. } => "/output",
            Self::Anthropic => "/content",
            Self::Gemini => "/candidates/0/content",
        };
        let Some(own) = response.pointer(place) else {
            let said = response.get("error").unwrap_or(response).to_string();
            return Err(Error::msg(format!("the model has not answered; its API says {said:.1000}")));
        };
        let of_type = |name: &'static str| list(own).into_iter().filter(move |it| it["type"] == name);
        Ok(match self {
            Self::OpenAiChat { .. } => (
                vec![own.clone()],
                list(&own["tool_calls"])
                    .iter()
                    .filter_map(|it| call(&it["id"], &it["function"], "arguments"))
                    .collect(),
            ),
            Self::OpenAiResponses { .. } => {
                (list(own), of_type("function_call").filter_map(|it| call(&it["call_id"], &it, "arguments")).collect())
            }
            Self::Anthropic => (
                vec![json!({ "role": "assistant", "content": own })],
                of_type("tool_use").filter_map(|it| call(&it["id"], &it, "input")).collect(),
            ),
            Self::Gemini => {
                let calls = list(&own["parts"]).into_iter().map(|mut part| part["functionCall"].take());
                (vec![own.clone()], calls.filter_map(|it| call(&it["id"], &it, "args")).collect())
            }
        })
    }

    pub(super) fn results(self, all: &[(ToolCall, Reply)]) -> Vec<Value> {
        let images = || all.iter().flat_map(|(_, reply)| &reply.images);
        let mut items = Vec::from_iter(all.iter().map(|(call, reply)| self.result(call, reply)));
        match self {
            // A tool's message there takes only text.
            Self::OpenAiChat { .. } if images().next().is_some() => {
                let note =
                    json!({ "type": "text", "text": "These images are in the results of the tools, in their order." });
                let images = images().map(|it| json!({ "type": "image_url", "image_url": { "url": data_url(it) } }));
                items.push(json!({ "role": "user", "content": Value::from_iter([note].into_iter().chain(images)) }));
                items
            }
            Self::OpenAiChat { .. } | Self::OpenAiResponses { .. } => items,
            Self::Anthropic => vec![json!({ "role": "user", "content": items })],
            Self::Gemini => {
                items.extend(images().map(|it| json!({ "inlineData": { "mimeType": it.mime_type, "data": it.data } })));
                vec![json!({ "role": "user", "parts": items })]
            }
        }
    }

    fn result(self, ToolCall { id, name, .. }: &ToolCall, reply: &Reply) -> Value {
        let with_images = |text: Value, image: fn(&Image) -> Value| {
            Value::from_iter([text].into_iter().chain(reply.images.iter().map(image)))
        };
        match self {
            Self::OpenAiChat { .. } => json!({ "role": "tool", "tool_call_id": id, "content": reply.marked_text() }),
            Self::OpenAiResponses { .. } => {
                let image = |it: &Image| json!({ "type": "input_image", "image_url": data_url(it) });
                let output = with_images(json!({ "type": "input_text", "text": reply.marked_text() }), image);
                json!({ "type": "function_call_output", "call_id": id, "output": output })
            }
            Self::Anthropic => {
                let image = |it: &Image| json!({ "type": "image", "source": { "type": "base64", "media_type": it.mime_type, "data": it.data } });
                let content = with_images(json!({ "type": "text", "text": reply.text }), image);
                json!({ "type": "tool_result", "tool_use_id": id, "content": content, "is_error": reply.is_error })
            }
            Self::Gemini => {
                let mut response = json!({ "name": name, "response": { if reply.is_error { "error" } else { "output" }: reply.text } });
                if !id.is_null() {
                    response["id"] = id.clone();
                }
                json!({ "functionResponse": response })
            }
        }
    }
}
