//! Rates and calls at once, by tenant, principal and tool.

use super::*;

/// The refusal of a call, if it is one. No client would wait for rates this slow.
async fn refusal(rig: &Rig, who: (&str, &str), tool: &str) -> Option<Error> {
    let memory = Memory::new(rig.gateway.endpoint()).principal(member(who.0, who.1));
    let client = client(MODERN).retry(toolbus::Retry::new(0)).connect(memory).await.unwrap();
    let arguments = if tool == "up__hold" { json!({ "id": 2 }) } else { json!({}) };
    client
        .call_tool(tool, arguments)
        .await
        .err()
        .inspect(|error| assert_eq!(error.kind(), ErrorKind::Overloaded, "{error}"))
}

#[tokio::test]
async fn rates_hold_for_a_tenant_and_its_principals_through_a_reload() {
    let served = serve(sample("sample")).await;
    let config = by_url("up", &served.url)
        + &tenant("globex", &["*"])
        + &tenant("acme", &["*"])
        + "rate = \"3/h\"\nprincipal_rate = \"2/h\"\n";
    let rig = gateway(&config).await;
    for (who, expected) in [
        ("ann", None),
        ("ann", None),
        ("ann", Some("`principal_rate` of 2/h")),
        ("bob", None),
        ("bob", Some("`rate` of 3/h")),
    ] {
        let refusal = refusal(&rig, ("acme", who), "up__whoami").await;
        assert_eq!(refusal.is_some(), expected.is_some());
        refusal.iter().zip(expected).for_each(|(error, expected)| says(error, &[expected, "try again in"]));
        rig.reload(&config);
    }
    let wait = refusal(&rig, ("acme", "eve"), "up__whoami").await.unwrap().retry_after().unwrap();
    assert!((1100..=1200).contains(&wait.as_secs()), "{wait:?}");
    assert!(refusal(&rig, ("globex", "ann"), "up__whoami").await.is_none());
    rig.reload(&config.replace("3/h", "4/h"));
    assert!(refusal(&rig, ("acme", "eve"), "up__whoami").await.is_none());
}

#[tokio::test]
async fn a_tools_rate_counts_for_whom_it_says() {
    let served = serve(sample("sample")).await;
    for (per, expected) in [("per = \"principal\"", 3), ("", 2), ("per = \"gateway\"", 1)] {
        let config = by_url("up", &served.url) + &tenant("acme", &["*"]) + &tenant("globex", &["*"]);
        let rig = gateway(&format!("{config}[tools.\"up/whoami\"]\nrate = \"1/h\"\n{per}")).await;
        let mut passed = 0;
        for who in [("acme", "ann"), ("acme", "ann"), ("acme", "bob"), ("globex", "ann")] {
            passed += usize::from(refusal(&rig, who, "up__whoami").await.is_none());
        }
        assert_eq!(passed, expected);
        assert!(refusal(&rig, ("acme", "ann"), "up__journal").await.is_none());
    }
}

#[tokio::test]
async fn an_answer_is_not_a_second_call_unless_it_is_sent_again() {
    let served = serve(sample("sample")).await;
    let rig = gateway(&(by_url("up", &served.url) + &tenant("acme", &["*"]) + "rate = \"1/h\"")).await;
    let retry = question(&rig, "acme", 1).await;
    says(answer(&rig, "acme", &retry).await, &["paid 1"]);
    says(answer(&rig, "acme", &retry).await, &["1/h", "toolbus/retryAfterMs"]);
}

#[tokio::test]
async fn calls_at_once_are_bounded_and_given_back() {
    for (setting, second, expected) in [
        ("max_concurrent = 1", "bob", "tenant's `max_concurrent`"),
        ("principal_max_concurrent = 1", "ann", "`principal_max_concurrent`"),
        ("[tools.\"up/hold\"]\nmax_concurrent = 1", "bob", "tool's `max_concurrent`"),
    ] {
        let served = serve(sample("sample")).await;
        let rig =
            gateway(&(by_url("up", &served.url) + &tenant("globex", &["*"]) + &tenant("acme", &["*"]) + setting)).await;
        let (ann, other) = (rig.connect_as(member("acme", "ann")).await, rig.connect_as(member("globex", "ann")).await);
        let held = tokio::spawn(ann.call_tool("up__hold", json!({ "id": 1 })).into_future());
        call(&other, "up__journal", json!({ "until": "holding 1" })).await;
        says(refusal(&rig, ("acme", second), "up__hold").await.unwrap(), &[expected]);
        call(&other, "up__write", json!({ "entry": "release 2" })).await;
        held.abort();
        eventually(async || refusal(&rig, ("acme", second), "up__hold").await.is_none()).await;
    }
}

#[tokio::test]
async fn a_tenant_that_floods_starves_no_other() {
    let served = serve(sample("sample")).await;
    let config =
        by_url("up", &served.url) + "max_concurrent = 8\n" + &by_stdio("local", LEGACY) + "max_instances = 2\n";
    let rig = gateway(&(config + &tenant("noisy", &["*"]) + &tenant("quiet", &["*"]))).await;
    let (noisy, quiet) = (as_tenant(&rig, "noisy", MODERN).await, as_tenant(&rig, "quiet", MODERN).await);
    let _flood: tokio::task::JoinSet<_> =
        (0..100).map(|id| noisy.call_tool("up__hold", json!({ "id": id })).into_future()).collect();
    eventually(async || call(&quiet, "up__journal", json!({})).await.lines().count() == 4).await;
    let first = rig.connect_as(member("noisy", "first")).await;
    let _busy = tokio::spawn(first.call_tool("local__hold", json!({ "id": 1 })).into_future());
    eventually(async || !call(&first, "local__journal", json!({})).await.is_empty()).await;
    says(rig.connect_as(member("noisy", "second")).await.call_tool("local__whoami", ()).await.unwrap_err(), &["share"]);
    for tool in ["up__whoami", "local__whoami"].repeat(10) {
        call(&quiet, tool, json!({})).await;
    }
}

#[tokio::test]
async fn one_tenants_crashes_and_refusals_cost_no_other() {
    let shared = "[tools.\"up/whoami\"]\nrate = \"1/h\"\nper = \"gateway\"\n[[rules]]\neffect = \"deny\"\ntenants = [\"rough\"]\ntools = [\"up/whoami\"]";
    let config = by_stdio("up", MODERN) + "breaker_failures = 1\nbreaker_cooldown = \"1h\"\n";
    let rig = gateway(&(config + &tenant("rough", &["*"]) + &tenant("calm", &["*"]) + shared)).await;
    let rough = rig.connect_as(member("rough", "ann")).await;
    says(refused(&rough, "up__whoami", json!({})).await, &["policy"]);
    rough.call_tool("up__crash", json!({ "words": "" })).await.unwrap_err();
    says(refusal(&rig, ("rough", "ann"), "up__journal").await.unwrap(), &["paused"]);
    assert!(refusal(&rig, ("calm", "ann"), "up__whoami").await.is_none());
}

#[tokio::test]
async fn two_keys_without_names_are_two_callers() {
    let upstream = mock::mock(|_| None).await;
    let keys = tenant("acme", &["up/*"]).replace("keys = [", &format!("keys = [{:?}, ", key("other")));
    let rig = gateway(&format!("{}{keys}principal_rate = \"1/h\"", by_url("up", &upstream.url))).await;
    for (name, is_refused) in [("acme", false), ("other", false), ("acme", true)] {
        let answer = raw_call(&rig, name, "up__one", json!({})).send().await.text().await;
        assert_eq!(answer.contains("principal_rate"), is_refused, "{answer}");
    }
}
