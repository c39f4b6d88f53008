//! Three tools that stand for all the others: one searches, one describes and one calls.

use std::sync::{Arc, LazyLock};

use bm25::{Document, SearchEngine, SearchEngineBuilder, Tokenizer};
use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};
use serde_json::{Value, json};
use toolbus::toolkit::Contract;
use toolbus::{Error, ErrorKind, Json, Object, Payload, Request};

use crate::caller::{Caller, Patience};
use crate::catalog::{Item, Kind, View};
use crate::policy::Refusal;
use crate::trail::Failure;

/// How much of a description a match shows, in characters.
const SUMMARY: usize = 300;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Helper {
    Search,
    Describe,
    Call,
}

const ALL: [Helper; 3] = [Helper::Search, Helper::Describe, Helper::Call];

static CONTRACTS: LazyLock<[Contract; 3]> = LazyLock::new(|| {
    ALL.map(|helper| {
        Contract::new(&helper.declaration()["inputSchema"].take().into(), None).expect("the schema is valid")
    })
});

pub(crate) struct Index(SearchEngine<usize, u32, Words>);

/// Splits `listOpenOrders` and `list_open_orders` alike, and stems English words.
struct Words(Stemmer);

impl Tokenizer for Words {
    fn tokenize(&self, text: &str) -> Vec<String> {
        text.to_snake_case().split_terminator('_').map(|word| self.0.stem(word).into_owned()).collect()
    }
}

fn text<'a>(tool: &'a Value, key: &str) -> &'a str {
    tool[key].as_str().unwrap_or_default()
}

impl Index {
    fn new(view: &View) -> Self {
        let document = |(place, (_, item)): (usize, &(usize, Arc<Item>))| {
            let tool: Value = item.listed.decode().unwrap_or_default();
            // A name says more than any one sentence, so it counts twice.
            let mut parts = Vec::from(["name", "name", "title", "description"].map(|key| text(&tool, key)));
            for (name, schema) in tool["inputSchema"]["properties"].as_object().into_iter().flatten() {
                parts.extend([name, text(schema, "description")]);
            }
            Document::new(place, parts.join(" "))
        };
        let (words, documents) =
            (Words(Stemmer::create(Algorithm::English)), view.items.iter().enumerate().map(document));
        Self(SearchEngineBuilder::with_tokenizer_and_documents(words, documents).build())
    }
}

pub(crate) fn list() -> Payload {
    static TOOLS: LazyLock<Json> = LazyLock::new(|| json!(ALL.map(Helper::declaration)).into());
    Object::new().with("tools", TOOLS.clone()).into()
}

/// Turns a call of `call_tool` into the call that it stands for.
pub(crate) fn unwrap(request: &mut Request) -> Result<(), Refusal> {
    let mut arguments = Helper::Call.admit(request)?;
    request.params.fields.set("name", arguments.remove("name").unwrap_or("".into()));
    request.params.fields.set("arguments", arguments.remove("arguments").unwrap_or(Json::EMPTY_OBJECT));
    Ok(())
}

/// Here a tool's name is an argument, so a wrong one is for the model to correct.
pub(crate) fn for_the_model(Refusal { reason, error }: Refusal) -> Refusal {
    let message = format!("{error:#}").replace("list the tools to see their names", "find one with `search_tools`");
    let kind = if error.kind() == ErrorKind::InvalidParams { ErrorKind::InvalidArguments } else { error.kind() };
    Refusal::new(reason, Error::new(kind, message))
}

impl Helper {
    pub fn named_in(request: &Request) -> Option<Self> {
        let name = request.target()?;
        ALL.into_iter().find(|helper| helper.name() == name)
    }

    pub fn name(self) -> &'static str {
        ["search_tools", "describe_tool", "call_tool"][self as usize]
    }

    fn declaration(self) -> Value {
        let name = json!({ "type": "string", "description": "A name that search_tools returned" });
        let (description, required, properties) = match self {
            Self::Search => (
                "Find the tools for a task. Many tools are available, and they are found only here. Read one's \
                 arguments with describe_tool, and then run it with call_tool.",
                "query",
                json!({
                    "query": { "type": "string", "maxLength": 1000, "description": "Keywords, such as \"refund order\"" },
                    "limit": { "type": "integer", "minimum": 1, "maximum": 50, "default": 10 },
                }),
            ),
            Self::Describe => {
                ("Get a tool's whole description and the schema of its arguments.", "name", json!({ "name": name }))
            }
            Self::Call => (
                "Run a tool that search_tools found.",
                "name",
                json!({ "name": name, "arguments": { "type": "object", "description": "As describe_tool specifies them" } }),
            ),
        };
        let schema = json!({ "type": "object", "properties": properties, "required": [required], "additionalProperties": false });
        let hints = json!({ "readOnlyHint": self != Self::Call, "openWorldHint": self == Self::Call });
        json!({ "name": self.name(), "description": description, "inputSchema": schema, "annotations": hints })
    }

    fn admit(self, request: &mut Request) -> Result<Object, Refusal> {
        CONTRACTS[self as usize].admit(request).map_err(Refusal::misfit)?;
        Ok(request.arguments().and_then(|arguments| arguments.to_object().ok()).unwrap_or_default())
    }

    /// Searches or describes, among the tools that the caller sees.
    pub async fn answer(self, caller: &Caller, mut request: Request) -> Result<Payload, Failure> {
        let arguments = self.admit(&mut request)?;
        let view = caller.view(Kind::Tool, Patience::Wait).await;
        let data: Json = match arguments.get_str("query") {
            Some(query) => {
                let limit = arguments.get("limit").and_then(|limit| limit.decode::<f64>().ok()).unwrap_or(10.0);
                let mut matches = view.index.get_or_init(|| Index::new(&view)).0.search(&query, None);
                matches.sort_by(|a, b| b.score.total_cmp(&a.score).then(a.document.id.cmp(&b.document.id)));
                let tools = matches.iter().take(limit as usize).map(|found| {
                    let tool: Value = view.items[found.document.id].1.listed.decode().unwrap_or_default();
                    json!({ "name": tool["name"], "description": format!("{:.SUMMARY$}", text(&tool, "description")) })
                });
                let hint = || format!("none of the {} tools has these words; try others", view.items.len());
                if matches.is_empty() {
                    json!({ "tools": [], "hint": hint() })
                } else {
                    json!({ "tools": Vec::from_iter(tools) })
                }
                .into()
            }
            None => {
                let name = arguments.get_str("name").unwrap_or_default();
                let found = caller.find(Kind::Tool, &name).await.map_err(for_the_model)?;
                view.listed(&found.item, &found.upstream)
            }
        };
        let content = json!([{ "type": "text", "text": data.text() }]);
        Ok(Object::new().with("content", content).with("structuredContent", data).into())
    }
}
