//! Rules with the effect "confirm".

use super::*;

const RULE: &str =
    "[[rules]]\neffect = \"confirm\"\ntools = [\"up/act\", \"up/pay\"]\nmessage = \"This costs money.\"\n";

#[tokio::test]
async fn the_caller_sees_the_tool_and_its_arguments_and_a_no_is_final() {
    for (upstream_era, era) in ERAS.into_iter().flat_map(|upstream| ERAS.map(|era| (upstream, era))) {
        let site = Site::new(upstream_era).await;
        let steps = composite("steps.a = { tool = \"up/act\", args.name = \"'step'\" }\noutput = \"steps.a\"");
        let rig = gateway(&site.config(&(steps + RULE))).await;
        let asked = rig.connect(era).await;
        says(refused(asked.decline(), "up__act", json!({ "name": "no" })).await, &["did not confirm"]);
        says(
            refused(asked.fill(json!({ "confirm": false })), "up__act", json!({ "name": "no" })).await,
            &["did not confirm"],
        );
        assert_eq!(call(asked.confirm(), "up__act", json!({ "name": "yes" })).await, "yes");
        assert_eq!(
            asked.questions()[2].message,
            "This costs money.\n\nRun up__act with these arguments?\n\n{\"name\": \"yes\"}"
        );
        // The tool's own question is another one.
        assert!(asked.confirm().decline().call_tool("up__pay", json!({ "id": 1 })).await.unwrap().failed());
        assert_eq!(call(asked.confirm().confirm(), "up__pay", json!({ "id": 2 })).await, "paid 2");
        assert_eq!(call(asked.confirm(), "all", json!({})).await, "step");
        assert_eq!(asked.questions().len(), 8);

        let deaf = client(era).connect(Http::new(&rig.url)).await.unwrap();
        match deaf.call_tool("up__act", json!({ "name": "no" })).await {
            Ok(result) => assert!(era == LEGACY && result.failed() && result.text().contains("cannot ask")),
            Err(error) => assert_eq!((era, error.kind()), (MODERN, ErrorKind::MissingCapability)),
        }
        assert_eq!(site.journal.entries(), ["did yes", "paid 2", "did step"]);
    }
}

#[tokio::test]
async fn a_confirmation_fits_one_call_once() {
    let site = Site::new(MODERN).await;
    let rig = gateway(&site.config(RULE)).await;
    let ask = json!({ "name": "up__act", "arguments": { "name": "a" } });
    let answer = yes_to(ask.clone(), &raw(&rig.url, "tools/call", ask).await);
    let (mut changed, mut unasked) = (answer.clone(), answer.clone());
    changed["arguments"]["name"] = json!("b");
    unasked.as_object_mut().unwrap().remove("requestState");
    says(&raw(&rig.url, "tools/call", changed).await["error"], &["requestState"]);
    assert_eq!(raw(&rig.url, "tools/call", unasked).await["result"]["resultType"], "input_required");
    assert_eq!(raw(&rig.url, "tools/call", answer.clone()).await["result"]["content"][0]["text"], "a");
    says(raw(&rig.url, "tools/call", answer).await, &["already used"]);
    assert_eq!(site.journal.entries(), ["did a"]);
}
