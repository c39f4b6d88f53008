//! Tools that exercise notifications, headers and schemas.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use toolbus::prelude::*;
use toolbus::server::{Items, PromptDef, ServerHandle, ToolDef};
use toolbus::types::LogLevel;

const STEP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Protocol {
    added: AtomicUsize,
}

#[items]
impl Protocol {
    /// Log three messages.
    #[tool]
    #[tool(name = "test_logging_tool")]
    async fn test_tool_with_logging(context: Context) -> &'static str {
        for message in ["Tool execution started", "Tool processing data", "Tool execution completed"] {
            context.log(LogLevel::Info, message);
            tokio::time::sleep(STEP).await;
        }
        "Logged."
    }

    /// Report progress three times.
    #[tool]
    async fn test_tool_with_progress(progress: Progress) -> &'static str {
        for done in [0, 50, 100] {
            progress.report(done, 100);
            tokio::time::sleep(STEP).await;
        }
        "Done."
    }

    /// Answer on a stream, which can be resumed.
    #[tool]
    async fn test_reconnection(context: Context) -> &'static str {
        context.log(LogLevel::Info, "Working.");
        tokio::time::sleep(STEP).await;
        "Done."
    }

    /// Repeat an argument that also travels in a header.
    #[tool]
    async fn test_param_header(#[arg(header = "Region")] region: String) -> String {
        region
    }

    /// Add a tool.
    #[tool]
    async fn test_trigger_tool_change(&self, server: ServerHandle) -> Result<()> {
        server.add(Items::new().tool(ToolDef::new(&self.next_name(), || async { Ok(()) }).description("Do nothing.")))
    }

    /// Add a prompt.
    #[tool]
    async fn test_trigger_prompt_change(&self, server: ServerHandle) -> Result<()> {
        server.add(
            Items::new().prompt(PromptDef::new(&self.next_name(), || async { Ok("Hello.") }).description("Greet.")),
        )
    }

    fn next_name(&self) -> String {
        format!("added_{}", self.added.fetch_add(1, Ordering::Relaxed))
    }
}

pub fn rich_schema() -> ToolDef {
    let (text, needs) = (json!({ "type": "string" }), |name| json!({ "required": [name] }));
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": { "address": { "$anchor": "addressDef", "type": "object", "properties": { "street": text, "city": text } } },
        "properties": {
            "name": text,
            "address": { "$ref": "#/$defs/address" },
            "contactMethod": { "type": "string", "enum": ["phone", "email"] },
            "phone": text,
            "email": text,
        },
        "allOf": [{ "anyOf": [needs("phone"), needs("email")] }],
        "if": { "properties": { "contactMethod": { "const": "phone" } }, "required": ["contactMethod"] },
        "then": needs("phone"),
        "else": needs("email"),
        "additionalProperties": false,
    });
    ToolDef::new("json_schema_2020_12_tool", || async { Ok("Valid.") })
        .description("Check a contact.")
        .input_schema(schema)
}
