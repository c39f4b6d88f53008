//! What people are shown of a call that they must agree to, and what the wait costs its caller.

use std::time::Duration;

use super::super::Approval;
use super::*;

impl Rig {
    /// Makes the call and approves it. Returns the approval, as it was while it waited.
    async fn approved(&self, request: Request) -> (Result<Payload>, Approval) {
        let approving = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let ledger = &self.gateway.pipeline.approvals().ledger;
            let (mut pending, _) = ledger.find(9, |it| it.status == ApprovalStatus::Pending).await.unwrap();
            self.approve().await;
            pending.pop().unwrap()
        };
        tokio::join!(self.gateway.pipeline.call(request), approving)
    }
}

#[tokio::test(start_paused = true)]
async fn an_approver_sees_what_a_hook_has_put_in_unless_it_may_be_a_secret() {
    for (shaping, shown) in [
        ("fixed.account = \"ours\"", "theirs"),
        ("fixed.account = \"${ACCOUNT}\"", "[redacted]"),
        ("hidden = [\"account\"]", "[redacted]"),
    ] {
        let rig = Rig::with(&format!("[tools.\"up/pay\"]\n{shaping}\n{}", rule("approve", "")), |builder, _| {
            builder.on_arguments(async |_, arguments| Ok(arguments.with("account", "theirs")))
        })
        .await;
        let (_, approval) = rig.approved(rig.request("up__pay", json!({ "amount": 1 }))).await;
        assert_eq!(
            approval.arguments.decode::<Value>().unwrap(),
            json!({ "account": shown, "amount": 1 }),
            "{shaping}"
        );
        assert_eq!(rig.log.take(), ["paid 1 from theirs"]);
    }
}

#[tokio::test]
async fn a_caller_confirms_only_their_own_arguments() {
    let rig = Rig::new(&format!("[tools.\"up/pay\"]\nfixed.account = \"treasury\"\n{}", rule("confirm", ""))).await;
    let asked = rig.gateway.pipeline.call(rig.capable_request("up__pay", json!({ "amount": 731 }), false).await).await;
    let question = asked.unwrap().fields.get("inputRequests").unwrap().to_string();
    assert!(question.contains("731") && !question.contains("treasury"), "{question}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_confirmed_and_approved_asks_once_and_costs_the_rate_once() {
    let rig =
        Rig::new(&format!("rate = \"1/h\"\n{}{}", rule("confirm", ""), rule("approve", "expires = \"2h\""))).await;
    let request = rig.capable_request("up__pay", json!({ "amount": 1 }), false).await;
    let question = rig.gateway.pipeline.call(request.clone()).await.unwrap();
    let (result, Approval { created, expires, .. }) = rig.approved(confirmed(request, &question)).await;
    assert!(!result.unwrap().is_input_required());
    assert_eq!(rig.log.take(), ["paid 1"]);
    let [created, expires] = [created, expires].map(|time| humantime::parse_rfc3339(&time).unwrap());
    assert_eq!(expires, created + Duration::from_secs(7200));
}
