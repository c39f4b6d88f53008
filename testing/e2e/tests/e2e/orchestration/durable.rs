//! Composites that run as tasks, in a gateway that is killed.

use super::*;

/// `middle` waits for "go" at the shop or, if it is `late/act`, for an upstream that is not there yet.
async fn killed_at(middle: &str) -> (Site, Result<CallToolResult>) {
    let (site, port, late) = (Site::new(MODERN).await, steady_port(), format!("127.0.0.1:{}", steady_port()));
    let steps = composite(&format!(
        r#"task = true
        steps.a = {{ tool = "up/act", args.name = "'a'", compensate = {{ tool = "up/act", args.name = "'undo'" }} }}
        steps.b = {{ tool = "up/pay", args.id = "size(steps.a)" }}
        steps.c = {{ tool = "{middle}", args = {{ name = "'c'", waits_for = "'go'" }}, after = ["b"] }}
        output = "[steps.a, steps.b, steps.c]""#
    ));
    let path = site.file("a.toml", "sqlite://tasks.db", &(by_url("late", &format!("http://{late}/mcp")) + &steps));
    let mut first = run_gateway_at(&path, port).await;
    let client = agreeing(MODERN).connect(Http::new(&first.url)).await.unwrap();
    let task = start(&client, "all", json!({})).await;
    let is_there = async || match middle {
        "late/act" => task.get().await.unwrap().status_message.is_some_and(|text| text.contains("`c` waits")),
        _ => site.journal.count("did c") == 1,
    };
    tokio::select! {
        text = text_of(&task) => panic!("{text}"),
        () = eventually(is_there) => {}
    }
    first.child.kill().await.unwrap();
    site.journal.note("go");
    let _late = serve_with(Server::new("late", "1").items(Shop(site.journal.clone())), &late, |http| http).await;
    let _second = run_gateway_at(&path, port).await;
    let outcome = soon(task.wait().into_future()).await;
    (site, outcome)
}

#[tokio::test]
async fn a_kill_between_two_steps_repeats_no_finished_step() {
    let (site, outcome) = killed_at("late/act").await;
    assert_eq!(outcome.unwrap().text(), r#"["a","paid 1","c"]"#);
    assert_eq!(site.journal.entries(), ["did a", "paid 1", "go", "did c"]);
}

#[tokio::test]
async fn a_step_that_a_kill_cuts_off_runs_again_only_if_it_is_idempotent() {
    let ((repeated, again), (stopped, once)) = tokio::join!(killed_at("up/redo"), killed_at("up/act"));
    assert_eq!(again.unwrap().text(), r#"["a","paid 1","c"]"#);
    assert_eq!(repeated.journal.entries(), ["did a", "paid 1", "did c", "go", "did c"]);
    says(once.unwrap().text(), &["the step `c` failed", "may have taken effect", "`a` had run, and was undone"]);
    assert_eq!(stopped.journal.entries(), ["did a", "paid 1", "did c", "go", "did undo"]);
}
