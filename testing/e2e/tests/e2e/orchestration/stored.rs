//! Stores as each release has written them, which every later release must open.
//!
//! In `v1`, an SDK server has left a finished task and one that waits for an answer, and a gateway has left a composite
//! that is held for approval. Redis also has a legacy session.
//!
//! In `v2`, a gateway has left a key that was made at run time, a task of that key that waits for an answer, and a
//! call that is held for approval. All of these are records or encrypted, which nothing in `v1` is.

use std::time::Duration;

use super::approvals::{Admin, HELD_STEP, caller, key};
use super::*;
use crate::support::raw::message;

const SECRET: &str = "the secret of the fixtures";
pub const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);

/// The path of a config under which nothing expires for a century.
fn lasting_config(site: &Site, store: &str, rest: &str) -> String {
    let limits = ["task_ttl", "session_timeout", "input_timeout"].map(|key| format!("limits.{key} = \"36500d\"\n"));
    let path = site.file("toolbus.toml", store, rest);
    let text = format!("secret = {SECRET:?}\n{}{}", limits.concat(), std::fs::read_to_string(&path).unwrap());
    std::fs::write(&path, text).unwrap();
    path
}

struct Reopened {
    site: Site,
    admin: Admin,
    gateway: Running,
    server: Served,
}

impl Reopened {
    async fn on(site: Site, store: &str) -> Self {
        let (admin, lasting) = (Admin(steady_port()), "\"36500d\"");
        let path =
            lasting_config(&site, store, &admin.config(&format!("expires = {lasting}\n{}", composite(HELD_STEP))));
        let limits = limits(|it| (it.task_ttl, it.input_timeout) = (CENTURY, CENTURY));
        let server = e2e::jobs(&site.journal.0).secret(SECRET).limits(limits);
        let server = serve(server.store(toolbus::store::open(store).await.unwrap())).await;
        Self { gateway: run_gateway(&path).await, site, admin, server }
    }

    /// `ids` is the fixture that names the tasks.
    async fn finishes_what_was_left(&self, ids: &str) -> Value {
        let ids: Value = serde_json::from_slice(&fixture(ids)).unwrap();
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
    std::fs::write(site.path("tasks.db"), fixture("v1/tasks.sqlite")).unwrap();
    let store = format!("sqlite://{}", site.path("tasks.db"));
    Reopened::on(site, &store).await.finishes_what_was_left("v1/sqlite-ids.json").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn v1_redis_opens_whole() {
    let redis = Redis::start().await;
    let answers = redis.ask(fixture("v1/redis.aof")).await;
    assert!(!answers.contains("\n-"), "{answers}");
    let reopened = Reopened::on(Site::new(MODERN).await, &redis.url).await;
    let ids = reopened.finishes_what_was_left("v1/redis-ids.json").await;
    let list = Raw::post(&reopened.gateway.url, message(1, "tools/list", json!({})));
    let list = list.header("mcp-session-id", ids["session"].as_str().unwrap());
    says(list.header("authorization", &format!("Bearer {}", key("ann"))).send().await.text().await, &["up__act"]);
}

async fn gateway_of_v2(site: &Site, store: &str) -> (Running, Admin) {
    let admin = Admin(steady_port());
    let more = format!("[admin.keys.oli]\nkey = {:?}\noperator = true\n[tools.\"up/pay\"]\ntask = true", key("oli"));
    let rest = admin.config(&format!("expires = \"36500d\"\n{more}")).replace(", \"up/pay\"]", "]");
    (run_gateway(&lasting_config(site, store, &rest)).await, admin)
}

async fn finishes_what_v2_left(site: &Site, store: &str, ids: &str) {
    let ids: Value = serde_json::from_slice(&fixture(ids)).unwrap();
    let ((gateway, admin), id) = (gateway_of_v2(site, store).await, |name: &str| ids[name].as_str().unwrap());
    let holder = agreeing(MODERN).connect(bearing(&gateway.url, id("key"))).await.unwrap();
    assert_eq!(text_of(&holder.task(id("asking"))).await, "paid 1");
    let approval = admin.pending("ann", json!({ "name": "a" })).await;
    assert_eq!(admin.ask("cat", "POST", &format!("/{approval}/approve")).await.0, 200);
    assert_eq!(text_of(&caller(&gateway.url, "ann", MODERN).await.task(id("held"))).await, "a");
    assert_eq!(site.journal.entries(), ["paid 1", "did a"]);
}

#[tokio::test]
async fn v2_sqlite_opens_whole() {
    let site = Site::new(MODERN).await;
    std::fs::write(site.path("store.db"), fixture("v2/store.sqlite")).unwrap();
    finishes_what_v2_left(&site, &format!("sqlite://{}", site.path("store.db")), "v2/sqlite-ids.json").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn v2_postgres_opens_whole() {
    let (site, postgres) = (Site::new(MODERN).await, Postgres::start().await);
    let dump = String::from_utf8(fixture("v2/postgres.sql")).unwrap();
    let answers = postgres.ask("toolbus", &format!("SET ROLE ann;{dump}")).await;
    assert!(!answers.contains("ERROR"), "{answers}");
    finishes_what_v2_left(&site, &postgres.url, "v2/postgres-ids.json").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn v2_redis_opens_whole() {
    let (site, redis) = (Site::new(MODERN).await, Redis::start().await);
    let answers = redis.ask(fixture("v2/redis.aof")).await;
    assert!(!answers.contains("\n-"), "{answers}");
    finishes_what_v2_left(&site, &redis.url, "v2/redis-ids.json").await;
}
