//! The order of the stages.

use super::*;

const ONE_STEP: &str = "[composites.all]\ndescription = \"All\"\noutput = \"steps.a\"\nsteps.a = { tool = \"up/pay\", args.amount = \"1\" }";

fn noting(builder: GatewayBuilder, log: Log) -> GatewayBuilder {
    let of_results = log.clone();
    let builder = builder.on_arguments(move |call, arguments| {
        log.note(format!("arguments of {}", call.name()));
        std::future::ready(if arguments.get("amount").is_some_and(|it| it.text() == "13") {
            Err(Error::msg("unlucky"))
        } else {
            Ok(arguments)
        })
    });
    builder.on_result(move |call, result| {
        of_results.note(format!("result of {}", call.name()));
        std::future::ready(Ok(result))
    })
}

/// A call starts out at fault in every way. Each time the fault that is reported is mended.
#[tokio::test(start_paused = true)]
async fn the_first_fault_in_the_order_of_the_stages_is_the_one_reported() {
    let tenant = "rate = \"1/m\"\n";
    let rest = format!(
        "[tools.\"up/pay\"]\nscopes = [\"pay\"]\nrate = \"1/h\"\n{}{}",
        rule("deny", "when = \"args.amount > 9\""),
        rule("confirm", "when = \"args.amount > 1\""),
    );
    let rig = Rig::with(&format!("{tenant}{rest}"), noting).await;
    let attempt = async |tool: &str, amount: Value, state: Option<&str>| {
        let mut request = rig.request(tool, json!({ "amount": amount }));
        state.inspect(|state| request.params.fields.set("requestState", *state));
        rig.gateway.pipeline.call(request).await.unwrap_err()
    };
    says(attempt("up__secret", json!("?"), Some("forged")).await, "there is no tool named");
    says(attempt("up__secret", json!("?"), Some("forged")).await, "the tenant's `rate`");
    rig.gateway.reload(config(&rest)).unwrap();
    says(attempt("up__pay", json!("?"), Some("forged")).await, "the scope \"pay\"");
    rig.gateway.reload(config(&format!("scopes = [\"pay\"]\n{rest}"))).unwrap();
    says(attempt("up__pay", json!("?"), Some("forged")).await, "`requestState` was not issued");
    says(attempt("up__pay", json!("?"), None).await, "invalid arguments");
    assert_eq!(rig.log.take(), [""; 0]);
    says(attempt("up__pay", json!(13), None).await, "unlucky");
    says(attempt("up__pay", json!(10), None).await, "policy refuses");
    // No call so far has taken from the tool's rate.
    says(attempt("up__pay", json!(2), None).await, "has the user confirm");
    says(attempt("up__pay", json!(2), None).await, "the tool's `rate`");
    assert_eq!(rig.log.take(), ["arguments of pay"; 4]);

    tokio::time::advance(std::time::Duration::from_secs(3600)).await;
    rig.call("up__pay", json!({ "amount": 1 })).await.unwrap();
    assert_eq!(rig.log.take(), ["arguments of pay", "paid 1", "result of pay"]);
}

#[tokio::test]
async fn rules_see_the_arguments_as_a_hook_has_left_them() {
    let raising = |builder: GatewayBuilder, _| builder.on_arguments(async |_, it| Ok(it.with("amount", json!(10))));
    let rig = Rig::with(&rule("deny", "when = \"args.amount > 9\""), raising).await;
    says(rig.call("up__pay", json!({ "amount": 1 })).await.unwrap_err(), "policy refuses");
}

#[tokio::test]
async fn steps_and_searches_pass_the_same_stages() {
    let rig = Rig::with(&format!("search = true\n{ONE_STEP}"), noting).await;
    rig.call("call_tool", json!({ "name": "all" })).await.unwrap();
    assert_eq!(rig.log.take(), ["arguments of all", "arguments of pay", "paid 1", "result of pay", "result of all"]);
    says(text(&rig.call("search_tools", json!({ "query": "pay" })).await.unwrap()), "up__pay");
    assert_eq!(rig.log.take(), ["arguments of search_tools", "result of search_tools"]);
    let unknown = rig.call("call_tool", json!({ "name": "zzz" })).await.unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::InvalidArguments);
    says(unknown, "find one with `search_tools`");
}

#[tokio::test]
async fn a_later_round_is_free_once_and_only_with_its_whole_ticket() {
    let rig = Rig::new("rate = \"1/h\"").await;
    let (pipeline, request) = (&rig.gateway.pipeline, rig.capable_request("up__ask", json!({}), false).await);
    let retry = confirmed(request.clone(), &pipeline.call(request).await.unwrap());
    let state = retry.params.fields.get_str("requestState").unwrap().into_owned();
    for other in [state.split_once('.').unwrap().1, &state[1..]] {
        let mut altered = retry.clone();
        altered.params.fields.set("requestState", other);
        says(pipeline.call(altered).await.unwrap_err(), "the tenant's `rate`");
    }
    assert_eq!(text(&pipeline.call(retry.clone()).await.unwrap()), "sure");
    says(pipeline.call(retry).await.unwrap_err(), "the tenant's `rate`");
}

#[tokio::test]
async fn a_confirmation_cannot_be_used_again_without_its_ticket() {
    let rig = Rig::new(&rule("confirm", "")).await;
    let (pipeline, request) =
        (&rig.gateway.pipeline, rig.capable_request("up__pay", json!({ "amount": 1 }), false).await);
    let mut retry = confirmed(request.clone(), &pipeline.call(request).await.unwrap());
    pipeline.call(retry.clone()).await.unwrap();
    let state = retry.params.fields.get_str("requestState").unwrap().into_owned();
    retry.params.fields.set("requestState", state.split_once('.').unwrap().1);
    says(pipeline.call(retry).await.unwrap_err(), "already used");
    assert_eq!(rig.log.take(), ["paid 1"]);
}

#[tokio::test]
async fn a_ticket_pays_for_no_other_state_than_its_own() {
    let rig = Rig::new(&format!("[tools.\"up/pay\"]\nrate = \"1/h\"\n{}", rule("confirm", ""))).await;
    let ask = async |tool, arguments| {
        let request = rig.capable_request(tool, arguments, false).await;
        let retry = confirmed(request.clone(), &rig.gateway.pipeline.call(request).await.unwrap());
        let state = retry.params.fields.get_str("requestState").unwrap().into_owned();
        (retry, state)
    };
    let ((mut retry, own), (_, other)) =
        (ask("up__pay", json!({ "amount": 1 })).await, ask("up__ask", json!({})).await);
    let mixed = format!("{}.{}", other.split_once('.').unwrap().0, own.split_once('.').unwrap().1);
    retry.params.fields.set("requestState", mixed.as_str());
    says(rig.gateway.pipeline.call(retry).await.unwrap_err(), "is put together from two");
    assert_eq!(rig.log.take(), [""; 0]);
}

#[tokio::test]
async fn a_call_that_finds_no_permit_costs_no_rate_and_is_recorded_with_its_tool() {
    let rig = Rig::new("rate = \"2/h\"\nmax_concurrent = 1").await;
    let (pipeline, pay) = (&rig.gateway.pipeline, rig.capable_request("up__pay", json!({ "amount": 1 }), true).await);
    let mut running = pipeline.call(pay.clone());
    assert!(futures_util::poll!(&mut running).is_pending());
    for _ in 0..3 {
        says(pipeline.call(pay.clone()).await.unwrap_err(), "the tenant's `max_concurrent`");
    }
    running.await.unwrap();
    pipeline.call(pay.clone()).await.unwrap();
    says(pipeline.call(pay).await.unwrap_err(), "the tenant's `rate`");
    let metrics = rig.gateway.telemetry.metrics.render(0, |_| {});
    let calls = Vec::from_iter(metrics.lines().filter(|line| line.starts_with("toolbus_calls_total{")));
    assert!(matches!(calls[..], [line] if line.contains("up__pay") && line.ends_with(" 6")), "{calls:?}");
}

#[tokio::test]
async fn a_hook_sees_no_arguments_that_can_be_read_in_two_ways() {
    let rig = Rig::with("", noting).await;
    for other in ["Amount", "AMOUNT"] {
        says(rig.call("up__ask", json!({ "amount": 1, other: 13 })).await.unwrap_err(), "only in case");
    }
    assert_eq!(rig.log.take(), [""; 0]);
}

#[tokio::test]
async fn a_step_whose_result_is_withheld_is_compensated_and_has_no_fallback() {
    let composite = r#"[composites.all]
        description = "All"
        output = "steps.a"
        steps.a = { tool = "up/pay", args.amount = "1", fallback = "0", compensate = { tool = "up/pay", args.amount = "2" } }"#;
    let withholding = |builder: GatewayBuilder, _| {
        builder.on_result(async |call, it| if call.name() == "pay" { Err(Error::msg("secret")) } else { Ok(it) })
    };
    let rig = Rig::with(composite, withholding).await;
    let error = format!("{:#}", rig.call("all", json!({})).await.unwrap_err());
    says(&error, "the result of the step `a` is lost");
    says(&error, "`a` had run, and was undone");
    assert_eq!(rig.log.take(), ["paid 1", "paid 2"]);
}

#[tokio::test(start_paused = true)]
async fn an_approval_is_for_the_arguments_that_a_hook_makes_and_for_no_others() {
    let price = Arc::new(Mutex::new(200));
    let (fixed, known) = ("[tools.\"up/pay\"]\nfixed.account = \"ours\"\n", price.clone());
    let pricing = |builder: GatewayBuilder, _| {
        builder.on_arguments(move |_, it| std::future::ready(Ok(it.with("amount", json!(*known.lock())))))
    };
    let rig = Rig::with(&format!("{fixed}{}", rule("approve", "")), pricing).await;
    let approving = async {
        for amount in [200, 9000] {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            let pending =
                rig.gateway.pipeline.approvals().ledger.find(9, |it| it.status == ApprovalStatus::Pending).await;
            assert_eq!(
                pending.unwrap().0[0].arguments.text(),
                format!("{{\"account\": \"ours\", \"amount\": {amount}}}")
            );
            assert_eq!(rig.log.take(), [""; 0]);
            *price.lock() = 9000;
            rig.approve().await;
        }
    };
    tokio::join!(rig.call("up__pay", json!({ "amount": 1 })), approving).0.unwrap();
    assert_eq!(rig.log.take(), ["paid 9000 from ours"]);
}

#[tokio::test]
async fn a_hooks_panic_or_stray_error_tells_the_caller_only_whether_the_call_has_run() {
    let failing = |builder: GatewayBuilder, _| {
        let builder = builder.on_arguments(async |_, it| match it.get("amount").unwrap().text() {
            "1" => Err(Error::from(std::io::Error::other("a secret"))),
            _ => Ok(it),
        });
        builder.on_result(async |_, _| panic!("a secret"))
    };
    let rig = Rig::with("", failing).await;
    let error = async |amount| format!("{:#}", rig.call("up__pay", json!({ "amount": amount })).await.unwrap_err());
    let told = "a check in the gateway has failed (its log has the details)";
    assert_eq!(
        [error(1).await, error(2).await],
        [told.into(), format!("the call has run, but its result is withheld: {told}")]
    );
}

#[tokio::test]
async fn a_quota_counts_the_steps_of_a_composite_and_not_the_composite() {
    let rig = Rig::new(&format!("quota = \"2/month\"\n{ONE_STEP}")).await;
    for _ in 0..2 {
        rig.call("all", json!({})).await.unwrap();
    }
    says(rig.call("all", json!({})).await.unwrap_err(), "is used up");
}
