//! The healthy services that have a tag in Consul, followed by blocking queries.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable, join_all};
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use toolbus::toolkit::WebClient;
use toolbus::unstable::Backoff;
use toolbus::{Error, Result};
use url::Url;

use super::{Findings, Instance, MAX_INSTANCES, change};
use crate::config::ConsulConfig;

const TOKEN: http::HeaderName = http::HeaderName::from_static("x-consul-token");
const FILTERED: &str = "x-consul-results-filtered-by-acls";
/// Each has a connection, and Consul allows 200 from one address.
const MAX_SERVICES: usize = 128;
const MAX_BODY: usize = 32 << 20;
/// How long Consul holds a query, and how long its answer may take in all.
const WAIT: (&str, Duration) = ("60s", Duration::from_secs(75));
/// The least time between two queries, and the most after a failure.
const PAUSE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

#[derive(Clone, Copy)]
pub(super) struct Consul<'a>(pub &'a ConsulConfig);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    node: Node,
    service: Service,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    address: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    /// Its name.
    service: String,
    #[serde(default)]
    address: String,
    #[serde(default)]
    port: u16,
    meta: Option<HashMap<String, String>>,
}

impl Entry {
    fn instance(&self) -> Result<Instance, &'static str> {
        let Service { address, port, meta, .. } = &self.service;
        let meta = |key: &str, usual| meta.as_ref().and_then(|all| all.get(key)).map_or(usual, |value| value.trim());
        let scheme = Some(meta("mcp-scheme", "http")).filter(|scheme| matches!(*scheme, "http" | "https"));
        let scheme = scheme.ok_or("its `mcp-scheme` is neither http nor https")?;
        let address = if address.is_empty() { &self.node.address } else { address };
        let host = address
            .parse()
            .map(url::Host::Ipv6)
            .or_else(|_| url::Host::parse(address))
            .map_err(|_| "its address is no host")?;
        let url = Url::parse(&format!("{scheme}://{host}:{port}")).ok().filter(|_| *port > 0);
        let mut url = url.ok_or("it has no port")?;
        url.set_path(meta("mcp-path", "/mcp"));
        let weight = meta("mcp-weight", "1").parse().map_err(|_| "its `mcp-weight` is not a whole number")?;
        Ok(Instance { url: url.into(), address: None, weight })
    }
}

/// One query, each answer to which is newer than the last.
struct Query<'a> {
    consul: &'a ConsulConfig,
    client: WebClient,
    url: Url,
    index: u64,
    backoff: Backoff,
    /// Whether the last answer lacked what the token may not read.
    was_filtered: bool,
}

impl Query<'_> {
    async fn once<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut url = self.url.clone();
        url.query_pairs_mut().append_pair("index", &self.index.to_string()).append_pair("wait", WAIT.0);
        let mut request = http::Request::get(url.as_str()).body(Default::default())?;
        request.headers_mut().extend(self.consul.token.clone().map(|token| (TOKEN, token)));
        let response = timeout(WAIT.1, self.client.send(request, MAX_BODY)).await??;
        if !response.status().is_success() {
            let advice = if response.status() == 403 { "; check `token`" } else { "" };
            return Err(Error::msg(format!("it answers {}{advice}", response.status())));
        }
        let index = response.headers().get("x-consul-index").and_then(|index| index.to_str().ok()?.parse::<u64>().ok());
        let index = index.ok_or_else(|| Error::msg("its answer has no index; check `url`"))?;
        // Consul's guidance: start afresh when the index goes back, and never block on 0.
        self.index = if index < self.index { 0 } else { index.max(1) };
        let is_filtered = response.headers().get(FILTERED).is_some_and(|value| value == "true");
        if !std::mem::replace(&mut self.was_filtered, is_filtered) && is_filtered {
            tracing::warn!(
                "Consul's ACLs have filtered its answer to {}, so upstreams may be missing; give `token` under `[consul]` \
                 `service:read` and `node:read` on all that should be found",
                self.url.path()
            );
        }
        Ok(serde_json::from_slice(response.body())?)
    }

    /// Tries until there is an answer. `complain` gets the first failure.
    async fn next<T: DeserializeOwned>(&mut self, complain: impl FnOnce(Error)) -> T {
        let mut complain = Some(complain);
        loop {
            match self.once().await {
                Ok(answer) => {
                    self.backoff = Backoff::default();
                    return answer;
                }
                Err(error) => complain.take().into_iter().for_each(|complain| complain(error.clone())),
            }
            // A Consul that has restarted may count from the start.
            self.index = 0;
            sleep(self.backoff.after(Duration::ZERO).min(PAUSE.1)).await;
        }
    }
}

type Catalog = BTreeMap<String, Option<Vec<String>>>;

impl<'a> Consul<'a> {
    fn query(self, path: &[&str]) -> Query<'a> {
        let mut url = self.0.url.clone();
        url.path_segments_mut().iter_mut().for_each(|segments| _ = segments.pop_if_empty().push("v1").extend(path));
        url.query_pairs_mut().extend_pairs(self.0.datacenter.iter().map(|name| ("dc", name)));
        Query {
            consul: self.0,
            client: self.0.ca.iter().cloned().fold(WebClient::default(), WebClient::extra_ca),
            url,
            index: 0,
            backoff: Backoff::default(),
            was_filtered: false,
        }
    }

    fn health(self, name: &str) -> Query<'a> {
        let mut query = self.query(&["health", "service", name]);
        query.url.query_pairs_mut().append_pair("tag", &self.0.tag).append_pair("passing", "true");
        query
    }

    /// The services to follow, and those that have the tag and are left out.
    fn choose(self, catalog: Catalog) -> (BTreeSet<String>, BTreeSet<String>) {
        let tagged = catalog.into_iter().filter(|(_, tags)| tags.iter().flatten().any(|tag| *tag == self.0.tag));
        let (mut chosen, mut others): (Vec<_>, Vec<_>) =
            tagged.map(|(name, _)| name).partition(|name| self.0.services.allows(name));
        others.extend(chosen.drain(MAX_SERVICES.min(chosen.len())..));
        (chosen.into_iter().collect(), others.into_iter().collect())
    }

    pub(super) async fn survey(self, findings: &Findings) {
        let Ok(catalog) = self.query(&["catalog", "services"]).once().await else { return };
        let read = async |name: &String| self.health(name).once().await.map(|entries| note(name, entries, findings));
        join_all(Vec::from_iter(self.choose(catalog).0.iter().map(read))).await;
    }

    pub(super) async fn follow(self, findings: &Findings) {
        let (mut catalog, mut followers) = (self.query(&["catalog", "services"]), FuturesUnordered::new());
        let (mut followed, mut left_out) = (HashMap::<String, AbortHandle>::new(), BTreeSet::new());
        loop {
            let complain = |error| tracing::warn!("Consul cannot be read, so the last known services stay: {error:#}");
            let next = async {
                sleep(PAUSE.0).await;
                catalog.next(complain).await
            };
            let serving = async {
                while followers.next().await.is_some() {}
                std::future::pending().await
            };
            let (chosen, others) = self.choose(tokio::select! {
                catalog = next => catalog,
                never = serving => never,
            });
            for name in others.difference(&left_out) {
                tracing::warn!(
                    "Consul's service {name:?} is left out: `services` lacks it, its name is taken or has punctuation other than \
                     `_`, `-` and `.`, or there are over {MAX_SERVICES}"
                );
            }
            left_out = others;
            followed.extract_if(|name, _| !chosen.contains(name)).for_each(|(_, follower)| follower.abort());
            change(findings, |found| found.services.extract_if(.., |name, _| !chosen.contains(name)).count() > 0);
            for name in chosen {
                followed.entry(name.clone()).or_insert_with(|| {
                    let (follower, handle) = abortable(self.follow_service(name, findings));
                    followers.push(follower);
                    handle
                });
            }
        }
    }

    async fn follow_service(self, name: String, findings: &Findings) {
        let mut health = self.health(&name);
        loop {
            note(
                &name,
                health.next(|error| tracing::debug!("cannot read the service {name:?}: {error:#}")).await,
                findings,
            );
            sleep(PAUSE.0).await;
        }
    }
}

/// A weight of 0 takes an instance out of service.
fn note(name: &str, entries: Vec<Entry>, findings: &Findings) {
    // Consul's query ignores case. Rules do not, so `Orders` must not get the servers of `orders`.
    let own = entries.iter().filter(|entry| entry.service.service == name);
    let (usable, faults): (Vec<_>, Vec<_>) = own.map(Entry::instance).partition(Result::is_ok);
    let mut instances = Vec::from_iter(usable.into_iter().flatten().filter(|instance| instance.weight > 0));
    instances.sort();
    instances.dedup_by(|a, b| a.url == b.url);
    instances.truncate(MAX_INSTANCES);
    for why in BTreeSet::from_iter(faults.into_iter().filter_map(Result::err)) {
        tracing::warn!("an instance of Consul's service {name:?} is left out: {why}");
    }
    change(findings, |found| found.services.insert(name.into(), instances.clone()) != Some(instances));
}
