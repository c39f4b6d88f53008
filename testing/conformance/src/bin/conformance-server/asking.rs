//! Tools that ask for input.

use serde::{Deserialize, Serialize};
use toolbus::prelude::*;
use toolbus::serde_json::Value;
use toolbus::types::{ElicitParams, SampleParams, SamplingMessage};

pub struct Asking;

#[derive(Deserialize, JsonSchema)]
struct Name {
    name: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Profile {
    name: String,
    age: u32,
    score: f64,
    status: Status,
    verified: bool,
}

impl Default for Profile {
    fn default() -> Self {
        Self { name: "John Doe".into(), age: 30, score: 95.5, status: Status::Active, verified: true }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Active,
    Inactive,
    Pending,
}

async fn name(ask: &Ask, key: &str) -> Result<String> {
    Ok(ask.named(key).form::<Name>("What is your name?").await?.name)
}

/// Asks for required fields of one type, and returns what the user did.
async fn fields(ask: &Ask, message: &str, kind: &str, names: &[&str]) -> Result<String> {
    let properties: Value = names.iter().map(|name| (*name, json!({ "type": kind }))).collect();
    form(ask, message, json!({ "type": "object", "properties": properties, "required": names })).await
}

async fn form(ask: &Ask, message: &str, schema: Value) -> Result<String> {
    Ok(json!(ask.elicit(ElicitParams::new(message).requested_schema(schema)).await?).to_string())
}

async fn sample(ask: &Ask, prompt: &str) -> Result<String> {
    Ok(ask.sample(SampleParams::new([SamplingMessage::user(prompt)], 100)).await?.content.text())
}

#[items]
impl Asking {
    /// Ask the model.
    #[tool]
    async fn test_sampling(prompt: &str, ask: Ask) -> Result<String> {
        Ok(format!("LLM response: {}", sample(&ask, prompt).await?))
    }

    /// Ask the user.
    #[tool]
    async fn test_elicitation(message: &str, ask: Ask) -> Result<String> {
        Ok(format!("User response: {}", fields(&ask, message, "string", &["username", "email"]).await?))
    }

    /// Ask with a form that has defaults.
    #[tool]
    async fn test_elicitation_sep1034_defaults(ask: Ask) -> Result<String> {
        Ok(format!("Elicitation completed: {}", json!(ask.form::<Profile>("Check your profile.").await?)))
    }

    /// Ask with each way of writing options.
    #[tool]
    async fn test_elicitation_sep1330_enums(ask: Ask) -> Result<String> {
        let plain = json!({ "type": "string", "enum": ["option1", "option2", "option3"] });
        let titled: Value =
            (1..=3).map(|n| json!({ "const": format!("value{n}"), "title": format!("Choice {n}") })).collect();
        let properties = json!({
            "untitledSingle": plain,
            "titledSingle": { "type": "string", "oneOf": titled },
            "legacyEnum": { "type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"] },
            "untitledMulti": { "type": "array", "items": plain },
            "titledMulti": { "type": "array", "items": { "anyOf": titled } },
        });
        let answer = form(&ask, "Pick some.", json!({ "type": "object", "properties": properties })).await?;
        Ok(format!("Elicitation completed: {answer}"))
    }

    /// Greet the user by name.
    #[tool]
    #[tool(name = "test_streaming_elicitation")]
    #[tool(name = "test_input_required_result_tampered_state")]
    async fn test_input_required_result_elicitation(ask: Ask) -> Result<String> {
        Ok(format!("Hello, {}!", name(&ask, "user_name").await?))
    }

    /// Ask the model a fixed question.
    #[tool]
    #[tool(name = "test_missing_capability", requires(sampling))]
    async fn test_input_required_result_sampling(ask: Ask) -> Result<String> {
        sample(&ask.named("capital_question"), "What is the capital of France?").await
    }

    /// Ask for the roots.
    #[tool]
    async fn test_input_required_result_list_roots(ask: Ask) -> Result<String> {
        Ok(json!(ask.named("client_roots").roots().await?).to_string())
    }

    /// Carry a value from one round to the next.
    #[tool]
    async fn test_input_required_result_request_state(ask: Ask) -> Result<String> {
        let mut is_carried = true;
        ask.once("first round", async { Ok(std::mem::take(&mut is_carried)) }).await?;
        fields(&ask.named("confirm"), "Please confirm", "boolean", &["ok"]).await?;
        Ok(if is_carried { "state-ok" } else { "state-lost" }.into())
    }

    /// Ask three things in one round.
    #[tool]
    async fn test_input_required_result_multiple_inputs(ask: Ask) -> Result<String> {
        let (model, client) = (ask.named("greeting"), ask.named("client_roots"));
        let answers = tokio::try_join!(name(&ask, "user_name"), sample(&model, "Generate a greeting"), client.roots())?;
        Ok(json!(answers).to_string())
    }

    /// Ask in two rounds.
    #[tool]
    async fn test_input_required_result_multi_round(ask: Ask) -> Result<String> {
        let name = name(&ask, "step1").await?;
        Ok(format!(
            "{name}: {}",
            fields(&ask.named("step2"), "What is your favorite color?", "string", &["color"]).await?
        ))
    }

    /// Ask the model if the client has one, and otherwise the user.
    #[tool]
    async fn test_input_required_result_capabilities(context: Context, ask: Ask) -> Result<String> {
        match context.capabilities().sampling {
            Some(_) => sample(&ask, "Make up a name.").await,
            None => name(&ask, "user_name").await,
        }
    }

    /// Ask what to be about.
    #[prompt]
    async fn test_input_required_result_prompt(ask: Ask) -> Result<String> {
        fields(&ask.named("user_context"), "What context should the prompt use?", "string", &["context"]).await
    }
}
