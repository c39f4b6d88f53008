//! Usage and quotas.

use super::*;

#[tokio::test]
async fn usage_is_summed_over_replicas_and_counts_each_call_once() {
    let up = serve(sample("up")).await;
    let rest = "tools.\"up/write\".task = true\nrules = [{ effect = \"deny\", tools = [\"up/env\"] }]";
    let (_store, [one, two]) = replicas(&(company(&up.url) + rest)).await;
    for (replica, key) in [(&one, ANN), (&two, ANN), (&two, GIL)] {
        assert_eq!(echo(&replica.rig.url, key).send().await.status, 200);
    }
    let ann = TestClient::connect(client(MODERN), bearing(&two.rig.url, ANN)).await.unwrap();
    call(ann.confirm(), "up__pay", json!({ "id": 1 })).await;
    call(&ann, "up__write", json!({ "entry": "as a task" })).await;
    let _ = ann.call_tool("up__env", json!({ "name": "HOME" })).await;
    let _ = ann.decline().call_tool("up__pay", json!({ "id": 2 })).await;

    eventually(async || one.get(OLI, "/usage").await["sum"]["calls"] == 7).await;
    let report = one.get(IDA, "/usage?by=principal,tool").await;
    let line =
        |it: &Value| ["principal", "tool", "calls", "refused", "failed"].map(|key| it[key].to_string()).join(" ");
    assert_eq!(
        Vec::from_iter(report["rows"].as_array().unwrap().iter().map(line)),
        [r#""ann" "echo" 2 0 0"#, r#""ann" "pay" 2 0 1"#, r#""ann" "env" 1 1 0"#, r#""ann" "write" 1 0 0"#]
    );
    assert_eq!(report["rows"][0]["bytes_in"], 2 * r#"{"text":"hi"}"#.len());
    for period in ["hour", "day"] {
        assert_eq!(one.get(OLI, &format!("/usage?by={period}&tenant=globex")).await["sum"]["calls"], 1);
    }
    says(&one.command(OLI, "usage --since 7d --by tenant,tool").await[0], &["globex\tup\techo\t1\t0\t0\t"]);
    says(&one.command(OLI, "usage --since lately").await[1], &["such as 7d"]);
}

#[tokio::test]
async fn a_name_stays_text_in_a_spreadsheet() {
    let up = serve(sample("up")).await;
    let (_store, [only]) = replicas(&company(&up.url)).await;
    for name in ["=cmd|\"x\",1", "007"] {
        call(&*only.rig.connect_as(Principal::new(name).in_tenant("acme")).await, "up__echo", json!({ "text": "" }))
            .await;
    }
    let [csv, _] = only.command(OLI, "usage --by principal --csv").await;
    says(csv, &["\u{feff}principal,name,calls,", "\r\n\"'=cmd|\"\"x\"\",1\",\"\",1,", "\r\n\"'007\","]);
}

#[tokio::test]
async fn a_quota_holds_across_replicas_and_a_restart() {
    let up = serve(sample("up")).await;
    let config = company(&up.url) + "tenants.acme.quota = \"8/month\"\ntenants.acme.principal_quota = \"5/day\"";
    let (store, [one, two]) = replicas(&config).await;
    let passes = async |replica: &Replica, name: &str| {
        let caller = replica.rig.connect_as(Principal::new(name).in_tenant("acme")).await;
        let result = caller.call_tool("up__echo", json!({ "text": "" })).await.unwrap();
        assert!(
            !result.failed() || result.text().contains("is used up, so this call has not run"),
            "{}",
            result.text()
        );
        usize::from(!result.failed())
    };
    for (name, expected) in [("ada", 5), ("bob", 3)] {
        let all = futures_util::future::join_all([&one, &two].repeat(10).into_iter().map(|it| passes(it, name))).await;
        assert_eq!(all.iter().sum::<usize>(), expected);
    }
    let later = Replica::of(gateway(&(store_in(&store) + &config)).await).await;
    assert_eq!(passes(&later, "ada").await, 0);
    says(echo(&later.rig.url, GIL).send().await.text().await, &["\"hi\""]);
}

#[tokio::test]
async fn a_replica_gives_back_its_unused_part_of_a_quota_when_it_is_idle_or_stops() {
    let up = serve(sample("up")).await;
    for is_stopped in [true, false] {
        // Each takes 2% of what is left.
        let (_store, [one, two]) = replicas(&(company(&up.url) + "tenants.acme.quota = \"150/month\"")).await;
        let passes = async |replica: &Replica| echo(&replica.rig.url, ANN).send().await.text().await.contains("\"hi\"");
        assert!(passes(&one).await);
        if is_stopped {
            one.rig.gateway.stop().await;
        }
        for _ in 1..150 {
            eventually(async || passes(&two).await).await;
        }
        assert!(!passes(&two).await);
    }
}
