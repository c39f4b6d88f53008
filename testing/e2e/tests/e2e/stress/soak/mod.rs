//! Callers of both eras, good and bad, while upstreams are killed and hung and the config is reloaded.

mod features;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::process::Stdio;
use std::time::Instant;

use features::Services;
use futures_util::future::join_all;
use tokio::process::Child;
use tokio::time::sleep;

use super::*;
use crate::support::daemons::steady_port;

const UPSTREAMS: [&str; 4] = ["new_stdio", "old_stdio", "new_http", "old_http"];

/// The percentage of calls that may fail, in a run of under a minute and in a longer one. In a short one, a few
/// unlucky faults make up much of the time.
const ERROR_BUDGET: (u32, u32) = (10, 2);

fn config(features: &str, ports: [u16; 2], edition: u64) -> String {
    let quick = "timeout = \"2s\"\nconnect_timeout = \"5s\"\nidle_timeout = \"3s\"\nbreaker_cooldown = \"200ms\"\n";
    let at = |port| format!("http://127.0.0.1:{port}/mcp");
    let mut upstreams = vec![
        by_stdio(UPSTREAMS[0], MODERN) + &format!("env.EDITION = \"{}\"\n", edition / 3),
        by_stdio(UPSTREAMS[1], LEGACY),
        by_url(UPSTREAMS[2], &at(ports[0])),
        by_url(UPSTREAMS[3], &at(ports[1])) + &format!("headers.X-Edition = \"{}\"\n", edition / 5),
    ];
    upstreams.extend((edition % 2 == 1).then(|| by_stdio("passing", LEGACY)));
    let limits = r#"limits = { session_timeout = "10s", input_timeout = "5s", result_ttl = "10s" }"#;
    let of_the_last_tenant = "rate = \"10000/s\"\nquota = \"1000000000/day\"";
    let upstreams = upstreams.join(quick) + quick;
    format!("store = \"sqlite://store.db\"\n{limits}\n{features}{upstreams}{}{of_the_last_tenant}", tenants())
}

fn http_upstream(era: Revision, port: u16) -> Child {
    let mut command = Command::new(UPSTREAM);
    command.args([era.as_str(), "--listen", &format!("127.0.0.1:{port}")]).env_remove(e2e::WIRE_LOG_DIR);
    command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap()
}

fn entries(path: String) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(path).unwrap().flatten().map(|entry| entry.path()).collect()
}

fn pause(millis: std::ops::Range<u64>) -> tokio::time::Sleep {
    sleep(Duration::from_millis(fastrand::u64(millis)))
}

fn any_tool(name: &str) -> String {
    format!("{}__{name}", fastrand::choice(UPSTREAMS).unwrap())
}

fn any_key() -> String {
    key(fastrand::usize(..4), 0)
}

struct Soak {
    url: String,
    pid: u32,
    path: String,
    services: Services,
    ports: [u16; 2],
    remotes: tokio::sync::Mutex<[Child; 2]>,
    until: Cell<Instant>,
    counts: RefCell<BTreeMap<&'static str, u32>>,
}

impl Soak {
    fn count(&self, what: &'static str) -> u32 {
        *self.counts.borrow_mut().entry(what).and_modify(|count| *count += 1).or_insert(1)
    }

    fn goes_on(&self) -> bool {
        Instant::now() < self.until.get()
    }

    fn children(&self) -> Vec<u32> {
        let threads = entries(format!("/proc/{}/task", self.pid));
        let lists = threads.iter().flat_map(|thread| std::fs::read_to_string(thread.join("children")));
        String::from_iter(lists).split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    /// Descriptors, async tasks and child processes.
    async fn usage(&self) -> [usize; 3] {
        let scrape = signed(Raw::new("GET", &self.url.replace("/mcp", "/metrics")), &key(0, 0));
        let text = scrape.send().await.text().await;
        let tasks = text.lines().find_map(|line| line.strip_prefix("toolbus_runtime_tasks ")).unwrap();
        sleep(Duration::from_millis(250)).await;
        [entries(format!("/proc/{}/fd", self.pid)).len(), tasks.parse().unwrap(), self.children().len()]
    }

    /// The whole reply has exactly one answer, and a success has the text that belongs to this call.
    fn check(&self, reply: &str, id: u32, expected: &str) {
        let messages = reply.lines().flat_map(|line| serde_json::from_str::<Value>(line.trim_start_matches("data: ")));
        let answers = Vec::from_iter(messages.filter(|it| it.get("result").or(it.get("error")).is_some()));
        assert!(answers.len() == 1 && answers[0]["id"] == id, "call {id}: {reply}");
        let has_failed = answers[0].get("error").is_some() || answers[0]["result"]["isError"] == true;
        assert!(has_failed || answers[0]["result"]["content"][0]["text"] == expected, "call {id}: {reply}");
        self.count(if has_failed { "calls answered with an error" } else { "calls that succeeded" });
    }

    async fn session(&self, key: &str) -> Raw {
        let opened = signed(Raw::post(&self.url, initialize(LEGACY)), key).send().await;
        let id = opened.headers["mcp-session-id"].to_str().unwrap();
        let session = signed(Raw::post(&self.url, ""), key).header("mcp-session-id", id);
        session.body(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).send().await;
        session
    }

    async fn call(&self, era: Revision, key: String) {
        let session = self.session(&key).await;
        while self.goes_on() {
            let id = self.count("calls");
            let (tool, arguments, expected) = match id % 4 {
                0 => ("steps", json!({ "count": 3 }), "done".into()),
                _ => ("echo", json!({ "text": id.to_string() }), id.to_string()),
            };
            let params = json!({ "name": any_tool(tool), "arguments": arguments, "_meta": { "progressToken": id } });
            let request = match era {
                LEGACY => session.body(message(id, "tools/call", params)),
                _ => signed(Raw::modern(&self.url, "tools/call", params.clone()), &key).body(stateless(
                    id,
                    "tools/call",
                    params,
                )),
            };
            self.check(&request.send().await.text().await, id, &expected);
            pause(0..20).await;
        }
    }

    async fn answer_questions(&self, era: Revision) {
        let client = agreeing(era).connect(bearing(&self.url, &any_key())).await.unwrap();
        while self.goes_on() {
            let id = self.count("calls with a question");
            let outcome = soon(client.call_tool(&any_tool("pay"), json!({ "id": id })).into_future()).await;
            if let Some(result) = outcome.ok().filter(|result| !result.failed()) {
                assert_eq!(result.text().lines().next().unwrap(), format!("paid {id}"));
                self.count("calls with a question that succeeded");
            }
            pause(0..100).await;
        }
    }

    async fn send_slowly(&self) {
        while self.goes_on() {
            let (id, tool) = (self.count("calls"), any_tool("echo"));
            let body =
                stateless(id, "tools/call", json!({ "name": tool, "arguments": { "text": "slow" } })).to_string();
            let length = format!("content-length: {}", body.len());
            let (mut stream, mut reply) =
                (begin(&self.url, &any_key(), "tools/call", &tool, &length).await, String::new());
            for piece in body.as_bytes().chunks(20) {
                pause(0..200).await;
                stream.write_all(piece).await.unwrap();
            }
            soon(stream.read_to_string(&mut reply)).await.unwrap();
            self.check(&reply, id, "slow");
            self.count("slow bodies");
        }
    }

    /// Begins something, and then vanishes at once or stays without reading.
    async fn misbehave(&self) {
        let mut deaf = VecDeque::new();
        while self.goes_on() {
            let (id, key) = (self.count("clients that vanish or never read"), any_key());
            let call = |tool, arguments| ("tools/call", json!({ "name": any_tool(tool), "arguments": arguments }));
            let (method, mut params) = match fastrand::u8(..6) {
                0 => call("hold", json!({ "id": id })),
                1 => call("pay", json!({ "id": id })),
                2 => call("steps", json!({ "count": 500 })),
                3 => call("echo", json!({ "text": "x".repeat(200_000) })),
                4 => ("subscriptions/listen", json!({ "notifications": { "toolsListChanged": true } })),
                _ => {
                    self.session(&key).await.verb("GET").header("accept", "text/event-stream").send().await;
                    continue;
                }
            };
            params["_meta"]["progressToken"] = json!(id);
            let name = params["name"].as_str().unwrap_or_default().to_owned();
            let body = stateless(id, method, declaring(params)).to_string();
            let mut stream = begin(&self.url, &key, method, &name, &format!("content-length: {}", body.len())).await;
            let sent = if id % 7 == 0 { body.len() / 2 } else { body.len() };
            stream.write_all(&body.as_bytes()[..sent]).await.unwrap();
            pause(0..200).await;
            deaf.extend(fastrand::bool().then_some(stream));
            deaf.drain(..deaf.len().saturating_sub(100));
        }
    }

    async fn break_upstreams(&self) {
        let mut remotes = self.remotes.lock().await;
        while self.goes_on() {
            pause(500..2500).await;
            let (index, is_remote) = (fastrand::usize(..2), fastrand::bool());
            let Some(pid) = (if is_remote { remotes[index].id() } else { fastrand::choice(self.children()) }) else {
                continue;
            };
            if fastrand::bool() {
                self.count("upstreams hung");
                signal("STOP", pid);
                pause(500..4000).await;
                signal("CONT", pid);
            } else {
                self.count("upstreams killed");
                signal("KILL", pid);
                if is_remote {
                    remotes[index].wait().await.unwrap();
                    remotes[index] = http_upstream([MODERN, LEGACY][index], self.ports[index]);
                }
            }
        }
    }

    async fn reload(&self) {
        let put = |edition| {
            std::fs::write(&self.path, config(&self.services.config(&self.url), self.ports, edition)).unwrap();
            assert!(signal("HUP", self.pid));
        };
        while self.goes_on() {
            put(self.count("reloads").into());
            pause(1000..3000).await;
        }
        put(0);
    }

    /// Runs everything at once, and waits for the baseline. Returns what is in use then, and the megabytes.
    async fn run(&self, length: Duration, baseline: [usize; 3]) -> ([usize; 3], u64) {
        self.until.set(Instant::now() + length);
        tokio::join!(
            join_all((0..8).map(|caller| self.call(ERAS[caller % 2], key(caller / 2, 0)))),
            join_all(ERAS.map(|era| self.answer_questions(era))),
            join_all([self.send_slowly(), self.send_slowly()]),
            self.use_features(),
            self.misbehave(),
            self.break_upstreams(),
            self.reload(),
        );
        let ended = Instant::now();
        loop {
            let now = self.usage().await;
            if now[0] <= baseline[0] && now[1] <= baseline[1] && now[2] == baseline[2] {
                return (now, megabytes(self.pid, "VmRSS"));
            }
            assert!(ended.elapsed() < Duration::from_secs(90), "{now:?} stays above {baseline:?}");
        }
    }
}

#[tokio::test]
#[ignore = "runs for SOAK_SECONDS, and then waits for timeouts"]
async fn every_call_gets_one_answer_and_nothing_is_left_behind() {
    let length = Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(10, |seconds| seconds.parse().unwrap()));
    fastrand::seed(11);
    let ports = [steady_port(), steady_port()];
    let remotes = [http_upstream(MODERN, ports[0]), http_upstream(LEGACY, ports[1])].into();
    let (services, port) = (Services::start().await, steady_port());
    let (dir, path) =
        file("toolbus.toml", &config(&services.config(&format!("http://127.0.0.1:{port}/mcp")), ports, 0));
    let mut command = Command::new(std::env::var("SOAK_GATEWAY").unwrap_or(GATEWAY.into()));
    command.current_dir(dir.path()).env_remove(e2e::WIRE_LOG_DIR);
    let gateway = run_gateway_by(command, &path, port).await;
    let (url, pid) = (gateway.url.clone(), gateway.child.id().unwrap());
    let soak =
        Soak { url, pid, path, services, ports, remotes, until: Instant::now().into(), counts: RefCell::default() };

    let client = client(MODERN).connect(bearing(&soak.url, &key(0, 0))).await.unwrap();
    let is_listed = |names: Vec<String>| UPSTREAMS.iter().all(|upstream| names.contains(&format!("{upstream}__echo")));
    eventually(async || is_listed(tool_names(&client).await)).await;
    drop(client);
    // Pooled connections close after 4 s.
    sleep(Duration::from_secs(5)).await;
    let baseline = soak.usage().await;

    // An allocator keeps pages, so the baseline of memory is taken after a first, short run.
    let (_, warm) = soak.run(length / 10, baseline).await;
    let (after, in_the_end) = soak.run(length, baseline).await;
    println!("{:#?}\ndescriptors, tasks and children: {baseline:?} before, {after:?} after", soak.counts.borrow());
    println!("{warm} MB after the first run, {in_the_end} MB at the end, {} MB at most", megabytes(pid, "VmHWM"));
    assert!(in_the_end <= warm + 32);
    let count = |what: &str| soak.counts.borrow().get(what).copied().unwrap_or(0);
    // A composite needs several upstreams at once.
    for (what, upstreams) in [("calls", 1), ("calls with a question", 1), ("calls of a feature", 3)] {
        let (all, failed) = (count(what), count(what) - count(&format!("{what} that succeeded")));
        let budget = if length < Duration::from_secs(60) { ERROR_BUDGET.0 } else { ERROR_BUDGET.1 };
        assert!(all >= 20 && failed * 100 <= all * budget * upstreams, "{failed} of {all} {what} have failed");
    }

    // Once the faults are over, nothing fails.
    for (tenant, era, upstream) in (0..4).flat_map(|tenant| UPSTREAMS.map(|it| (tenant, ERAS[tenant % 2], it))) {
        let client = agreeing(era).connect(bearing(&soak.url, &key(tenant, 0))).await.unwrap();
        assert_eq!(call(&client, &format!("{upstream}__pay"), json!({ "id": 1 })).await.lines().next(), Some("paid 1"));
    }
}
