//! Stores of format version 1, which every later release must open. An SDK server has left a finished task in each and
//! one that waits for an answer, and a gateway a composite that is held for approval. Redis also has a legacy session.

use std::time::Duration;

use super::approvals::{Admin, HELD_STEP, caller, key};
use super::*;
use crate::support::raw::message;

const SECRET: &str = "the secret of the fixtures";
const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);

struct Reopened {
    site: Site,
    admin: Admin,
    gateway: Running,
    server: Served,
}

impl Reopened {
    async fn on(site: Site, store: &str) -> Self {
        let (admin, lasting) = (Admin(steady_port()), "\"36500d\"");
        let head = format!("secret = {SECRET:?}\nlimits.task_ttl = {lasting}\nlimits.session_timeout = {lasting}\n");
        let rest = admin.config(&format!("expires = {lasting}\n{}", composite(HELD_STEP)));
        let path = site.file("toolbus.toml", store, &rest);
        std::fs::write(&path, head + &std::fs::read_to_string(&path).unwrap()).unwrap();
        let limits = limits(|it| (it.task_ttl, it.input_timeout) = (CENTURY, CENTURY));
        let server = e2e::jobs(&site.journal.0).secret(SECRET).limits(limits);
        let server = serve(server.store(toolbus::store::open(store).await.unwrap())).await;
        Self { gateway: run_gateway(&path).await, site, admin, server }
    }

    /// `ids` is the fixture that names the tasks.
    async fn finishes_what_was_left(&self, ids: &str) -> Value {
        let ids: Value = serde_json::from_slice(&fixture_v1(ids)).unwrap();
        let text = async |client: &Client, name: &str| text_of(&client.task(ids[name].as_str().unwrap())).await;
        let client = agreeing(MODERN).connect(Http::new(&self.server.url)).await.unwrap();
        assert_eq!(text(&client, "finished").await, "worked 1");
        self.site.journal.note("release 2");
        says(text(&client, "waiting").await, &["stepped in"]);

        let approval = self.admin.pending("ann", json!({ "name": "held" })).await;
        assert_eq!(self.admin.ask("cat", "POST", &format!("/{approval}/approve")).await.0, 200);
        assert_eq!(text(&caller(&self.gateway.url, "ann", MODERN).await, "held").await, "held");
        assert_eq!(self.site.journal.entries(), ["release 2", "stepped 2", "holding 2", "did held"]);
        ids
    }
}

#[tokio::test]
async fn v1_sqlite_opens_whole() {
    let site = Site::new(MODERN).await;
    std::fs::write(site.path("tasks.db"), fixture_v1("tasks.sqlite")).unwrap();
    let store = format!("sqlite://{}", site.path("tasks.db"));
    Reopened::on(site, &store).await.finishes_what_was_left("sqlite-ids.json").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn v1_redis_opens_whole() {
    let redis = Redis::start().await;
    let answers = redis.ask(fixture_v1("redis.aof")).await;
    assert!(!answers.contains("\n-"), "{answers}");
    let reopened = Reopened::on(Site::new(MODERN).await, &redis.url).await;
    let ids = reopened.finishes_what_was_left("redis-ids.json").await;
    let list = Raw::post(&reopened.gateway.url, message(1, "tools/list", json!({})));
    let list = list.header("mcp-session-id", ids["session"].as_str().unwrap());
    says(list.header("authorization", &format!("Bearer {}", key("ann"))).send().await.text().await, &["up__act"]);
}
