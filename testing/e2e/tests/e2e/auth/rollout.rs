//! The config of the rollout guide, on two replicas.

use tokio::process::Command;

use super::accounts::link;
use super::browser::*;
use super::issuer::Issuer;
use super::*;
use crate::support::daemons::{Nginx, gitea, steady_port};
use crate::support::stores::Postgres;

/// Look up an order.
#[tool(read_only)]
fn query_order(order_id: String) -> String {
    format!("{order_id} was paid with 4111 1111 1111 1111")
}

/// Refund an order.
#[tool]
fn refund(order_id: String) -> String {
    format!("{order_id} is refunded")
}

#[tokio::test]
#[ignore = "needs PostgreSQL, nginx and Gitea, which .ci/install brings"]
async fn the_rollout_guide_does_what_it_says() {
    let (folder, issuer, postgres) = (tempfile::tempdir().unwrap(), Issuer::start().await, Postgres::start().await);
    let (_gitea, forge, forge_tokens) = gitea(folder.path()).await;
    let orders = serve(Server::new("orders", "1.0.0").tool(query_order).tool(refund)).await;
    let (told, mut chat) = tokio::sync::mpsc::unbounded_channel();
    let webhook = axum::routing::post(move |body: String| async move { drop(told.send(body)) });
    let webhook = serve_app(axum::Router::new().fallback(webhook)).await;
    let groups = [("sam", "support"), ("ada", "eng"), ("fay", "finance"), ("pat", "platform")];
    issuer.state().people.extend(groups.map(|(name, group)| (name, json!({ "groups": [group] }))));

    let (ports, admin_ports) = ([steady_port(), steady_port()], [steady_port(), steady_port()]);
    let (front, admin_front) = (Nginx::before(&ports).await, Nginx::before(&admin_ports).await);
    let (admin, metrics_key) = (origin(&admin_front.url), "key-of-prometheus-0123");
    let (dir, path) = file("toolbus.toml", include_str!("../../../../../examples/company.toml"));
    let mut replicas = Vec::new();
    for (port, admin_port) in ports.into_iter().zip(admin_ports) {
        let mut command = Command::new(GATEWAY);
        command.envs([
            ("ORDERS_URL", &*orders.url),
            ("ORDERS_TOKEN", "token-of-the-orders"),
            ("FORGE_URL", &forge),
            ("PUBLIC_URL", origin(&front.url)),
            ("LOGIN_ISSUER", &issuer.url),
            ("LOGIN_CLIENT_ID", "toolbus"),
            ("LOGIN_SECRET", "hush-hush"),
            ("METRICS_KEY", metrics_key),
            ("ADMIN_LISTEN", &format!("127.0.0.1:{admin_port}")),
            ("ADMIN_URL", admin),
            ("CHAT_WEBHOOK", &webhook),
            ("DATABASE_URL", &postgres.url),
            ("TOOLBUS_SECRET", "a secret of at least thirty-two characters"),
            ("AUDIT_FILE", &format!("audit-{port}.jsonl")),
        ]);
        replicas.push(run_gateway_by(command, &path, port).await);
    }
    let app = App::register(&front.url, "Editor", "none").await;
    let employee = async |name| {
        let tokens = app.sign_in(&issuer, name, &[]).await;
        client(LEGACY).connect(bearing(&front.url, access(&tokens))).await.unwrap()
    };
    let (sam, ada) = (employee("sam").await, employee("ada").await);
    assert_eq!(tool_names(&sam).await, ["orders__query_order", "orders__refund"]);
    assert!(tool_names(&employee("fay").await).await.is_empty());

    let browser = Browser::default();
    issuer.state().at_keyboard = Some("ada");
    let page = browser.open(&link(&ada, "forge__userGetCurrent").await).await;
    says(browser.press(&page, "connect", &[("token", &forge_tokens[0])]).await.html, &["is connected"]);
    says(call(&ada, "forge__userGetCurrent", json!({})).await, &["\"login\":\"ada\""]);

    assert_eq!(call(&sam, "orders__query_order", json!({ "order_id": "A" })).await, "A was paid with [redacted card]");
    let leaking = sam.call_tool("orders__query_order", json!({ "order_id": format!("ghp_{}", "a1".repeat(18)) }));
    says(leaking.await.unwrap().text(), &["has not run"]);

    let as_admin = async |name, verb, path: &str| {
        let token = format!("Bearer {}", access(&app.sign_in(&issuer, name, &[("resource", admin)]).await));
        Raw::new(verb, &format!("{admin}{path}")).header("authorization", &token).send().await.json().await
    };
    let approving = async {
        let message: Value = serde_json::from_str(&chat.recv().await.unwrap()).unwrap();
        says(&message, &["waiting", admin]);
        let waiting = as_admin("fay", "GET", "/approvals").await;
        as_admin("fay", "POST", &format!("/approvals/{}/approve", waiting["approvals"][0]["id"].as_str().unwrap()))
            .await
    };
    let (refunded, decision) = tokio::join!(call(&sam, "orders__refund", json!({ "order_id": "A" })), soon(approving));
    assert_eq!((&*refunded, &decision["decided_by"]), ("A is refunded", &json!("fay")));

    eventually(async || as_admin("pat", "GET", "/usage?by=tool").await.to_string().contains("refund")).await;
    let (mut audit, mut metrics) = (String::new(), String::new());
    for (replica, port) in replicas.iter().zip(ports) {
        audit += &std::fs::read_to_string(dir.path().join(format!("audit-{port}.jsonl"))).unwrap();
        let scrape = Raw::new("GET", &replica.url.replace("/mcp", "/metrics"));
        metrics += &scrape.header("authorization", &format!("Bearer {metrics_key}")).send().await.text().await;
    }
    says(audit, &["\"principal\":\"sam\"", "\"outcome\":\"approved\""]);
    says(metrics, &["toolbus_guard_hits_total{guard=\"personal data\""]);
}
