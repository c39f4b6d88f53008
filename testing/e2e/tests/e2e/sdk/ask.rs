//! Asking for input.

use std::sync::atomic::{AtomicU32, Ordering};

use serde::{Deserialize, Serialize};

use crate::support::raw::Raw;
use crate::support::*;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Booking {
    /// Who travels.
    name: String,
    #[serde(default = "two")]
    seats: u8,
    class: Class,
    #[serde(default)]
    meals: Vec<Meal>,
    note: Option<String>,
}

fn two() -> u8 {
    2
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum Class {
    /// First class
    A,
    /// Second class
    B,
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum Meal {
    Lunch,
    Dinner,
}

#[derive(Default)]
struct Asking {
    rounds: AtomicU32,
    reserved: AtomicU32,
}

#[items]
impl Asking {
    #[tool]
    async fn book(ask: Ask) -> Result<String> {
        Ok(json!(ask.form::<Booking>("Book.").await?).to_string())
    }

    #[tool]
    async fn several(&self, ask: Ask) -> Result<String> {
        let round = self.rounds.fetch_add(1, Ordering::Relaxed) + 1;
        let seat = ask.once("reserve", async { Ok(self.reserved.fetch_add(1, Ordering::Relaxed) + 1) }).await?;
        tokio::try_join!(ask.confirm("One?"), ask.visit("Two?", "https://example.com/pay"))?;
        ask.confirm("Three?").await?;
        Ok(format!("seat {seat} in round {round}"))
    }

    /// The question differs in each round, as it would if a price had changed.
    #[tool]
    async fn fickle(&self, ask: Ask) -> Result<()> {
        ask.confirm(format!("Pay {}?", self.rounds.fetch_add(1, Ordering::Relaxed).min(1))).await
    }

    #[tool]
    async fn agent(ask: Ask) -> Result<String> {
        let tools = vec![Tool::new("clock", json!({ "type": "object" }))];
        let result = ask.sample(SampleParams::new([SamplingMessage::user("Time?")], 9).tools(tools)).await?;
        Ok(json!(result.content.blocks()[0])["name"].to_string())
    }
}

fn server() -> Server {
    sample("sample").items(Asking::default())
}

#[tokio::test]
async fn only_a_ticked_box_is_a_yes() {
    for era in ERAS {
        let client = test_client(server(), era).await;
        let ticked = |action| ElicitResult::new(action).content(Map::from_iter([("confirm".into(), json!(true))]));
        let unticked = [json!({}), json!({ "confirm": false }), json!({ "confirm": "true" }), Value::Null]
            .map(ElicitResult::accept);
        for answer in [ElicitAction::Decline, ElicitAction::Cancel].map(ticked).into_iter().chain(unticked) {
            assert!(client.answer(answer).call_tool("pay", json!({ "id": 1 })).await.unwrap().failed());
        }
        assert_eq!(call(&client, "journal", json!({})).await, "");
    }
}

#[tokio::test]
async fn a_form_comes_from_a_type_and_its_answer_is_checked() {
    for era in ERAS {
        let client = test_client(server(), era).await;
        let booked =
            call(client.fill(json!({ "name": "x", "class": "B", "meals": ["Dinner"] })), "book", json!({})).await;
        assert_eq!(
            serde_json::from_str::<Value>(&booked).unwrap(),
            json!({ "name": "x", "seats": 2, "class": "B", "meals": ["Dinner"], "note": null })
        );
        let form: Value = client.questions()[0].requested_schema.as_ref().unwrap().decode().unwrap();
        assert_eq!(form["required"], json!(["name", "class"]));
        assert_eq!(form["properties"]["seats"]["default"], 2);
        assert_eq!(form["properties"]["class"]["oneOf"][0], json!({ "const": "A", "title": "First class" }));
        assert_eq!(form["properties"]["meals"]["items"]["enum"], json!(["Lunch", "Dinner"]));
        let result =
            client.fill(json!({ "name": "x", "class": "C", "seats": 999 })).call_tool("book", ()).await.unwrap();
        says(result.text(), &["does not fit the form", "class", "seats"]);
    }
}

#[tokio::test]
async fn questions_share_a_round_and_a_step_runs_once() {
    for era in ERAS {
        let client = test_client(server(), era).await;
        assert_eq!(call(client.confirm().confirm().confirm(), "several", json!({})).await, "seat 1 in round 3");
        assert!(client.questions().iter().any(|question| question.url.as_deref() == Some("https://example.com/pay")));
    }
}

#[tokio::test]
async fn a_yes_does_not_carry_over_to_another_question() {
    for era in ERAS {
        let client = test_client(server(), era).await;
        assert_eq!(
            client.confirm().decline().call_tool("fickle", ()).await.unwrap().text(),
            "the user declined the question: Pay 1?"
        );
    }
}

#[tokio::test]
async fn an_answer_without_its_state_is_no_confirmation() {
    let served = serve(server()).await;
    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": { "elicitation": {} } });
    let mut params = json!({ "name": "pay", "arguments": { "id": 1 }, "_meta": meta });
    let asked = Raw::modern(&served.url, "tools/call", params.clone()).send().await.json().await;
    let key = asked["result"]["inputRequests"].as_object().unwrap().keys().next().unwrap();
    params["inputResponses"] = json!({ key: { "action": "accept", "content": { "confirm": true } } });
    assert_eq!(
        Raw::modern(&served.url, "tools/call", params).send().await.json().await["result"]["resultType"],
        "input_required"
    );
}

#[tokio::test]
async fn the_model_can_be_offered_tools_and_the_client_names_its_roots() {
    for era in ERAS {
        let builder = client(era).roots([Root::new("file:///work")]);
        let client = TestClient::connect(builder, Memory::new(&server().build().await.unwrap())).await.unwrap();
        client.sample(SampleResult::assistant("model", ToolUseContent::new("1", "clock", Map::new())));
        assert_eq!(call(&client, "agent", json!({})).await, "\"clock\"");
        assert_eq!(client.sample_requests()[0].tools.as_ref().unwrap().len(), 1);
        assert_eq!(call(&client, "roots", json!({})).await, "file:///work");
    }
}

#[tokio::test]
async fn an_older_revision_is_asked_only_what_it_can_be() {
    let client = test_client(server(), Revision::V2025_06_18).await;
    assert_eq!(call(client.confirm(), "pay", json!({ "id": 1 })).await, "paid 1");
    says(client.call_tool("book", ()).await.unwrap().text(), &["2025-06-18", "several options"]);
    says(
        test_client(server(), Revision::V2025_03_26).await.call_tool("pay", json!({ "id": 1 })).await.unwrap().text(),
        &["elicitation"],
    );
}

#[tokio::test]
async fn a_question_that_a_test_did_not_script_is_an_error_in_each_era() {
    for era in ERAS {
        says(
            test_client(server(), era).await.call_tool("pay", json!({ "id": 1 })).await.unwrap_err(),
            &["no answer to \"Pay 1?\""],
        );
    }
}

#[tokio::test]
async fn progress_never_goes_back_between_rounds() {
    #[tool]
    async fn restarting(progress: Progress, ask: Ask) -> Result<()> {
        (1..=2).for_each(|done| progress.report(done, 3));
        ask.confirm("Go on?").await.inspect(|()| progress.report(3, 3))
    }
    let (client, (seen, updates)) = (test_client(server().tool(restarting), LEGACY).await, std::sync::mpsc::channel());
    client
        .confirm()
        .call_tool("restarting", ())
        .on_progress(move |update| seen.send(update.progress).unwrap())
        .await
        .unwrap();
    assert_eq!(Vec::from_iter(updates), [1.0, 2.0, 3.0]);
}
