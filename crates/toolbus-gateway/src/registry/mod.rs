//! Servers that the config does not list one by one: those in Consul, and the addresses of a name.
//!
//! What was last found stays in service while its source is down, and through a reload.

mod consul;
mod dns;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use tokio::sync::watch;

pub(crate) use self::consul::{ConsulConfig, Instance};
use crate::Config;
use crate::config::{BackendConfig, UpstreamConfig, VariantConfig};
use crate::reload::Reloader;

/// Changes come in bursts, and one new generation covers them all.
const SETTLE: Duration = Duration::from_millis(100);
const HEALTH_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Found {
    services: BTreeMap<String, Vec<Instance>>,
    addresses: BTreeMap<String, BTreeSet<IpAddr>>,
}

/// What the followers of the sources write to.
pub(crate) type Findings = watch::Sender<Found>;

fn change(findings: &Findings, change: impl FnOnce(&mut Found) -> bool) {
    findings.send_if_modified(change);
}

impl Found {
    /// The upstreams that Consul's services are.
    pub fn upstreams(&self, config: &Config) -> Vec<Arc<UpstreamConfig>> {
        let Some(consul) = &config.consul else { return Vec::new() };
        let allowed = self.services.iter().filter(|(name, instances)| consul.allows(name) && !instances.is_empty());
        allowed.map(|(name, instances)| Arc::new(consul.upstream(name, instances))).collect()
    }

    /// The variants, with a replica for each address of the URLs that follow their names.
    pub fn expand(&self, variants: &[VariantConfig]) -> Vec<VariantConfig> {
        let replicas = |replica: &Arc<BackendConfig>| match replica
            .follows
            .as_ref()
            .and_then(|(host, _)| self.addresses.get(host))
        {
            Some(all) => {
                Vec::from_iter(all.iter().map(|ip| replica.derived(&ip.to_string(), |http| http.address(*ip))))
            }
            None => vec![replica.clone()],
        };
        let expand = |variant: &VariantConfig| {
            let replicas = Vec::from_iter(variant.replicas.iter().flat_map(replicas));
            let health_interval = variant.health_interval.or((replicas.len() > 1).then_some(HEALTH_INTERVAL));
            VariantConfig { replicas, health_interval, ..variant.clone() }
        };
        variants.iter().map(expand).collect()
    }
}

/// The names that a config follows, each with its shortest interval.
fn names(config: &Config) -> BTreeMap<String, Duration> {
    let of_tenants =
        config.tenants.iter().flat_map(|all| &all.all).flat_map(|tenant| tenant.upstreams.values().flatten());
    let variants = config.upstreams.iter().flat_map(|upstream| &upstream.variants).chain(of_tenants);
    let mut all =
        Vec::from_iter(variants.flat_map(|variant| &variant.replicas).filter_map(|replica| replica.follows.clone()));
    all.sort_by(|a, b| b.cmp(a));
    all.into_iter().collect()
}

/// Reads each source once, so that the first generation has what they say.
pub(crate) async fn survey(config: &Config, findings: &Findings) {
    let (names, consul) = (names(config), config.consul.as_ref().map(|consul| consul.survey(findings)));
    tokio::join!(
        OptionFuture::from(consul),
        join_all(Vec::from_iter(names.keys().map(|name| dns::survey(name, findings))))
    );
}

/// Follows the sources of the config in force, and puts each change into force.
pub(crate) async fn follow(reloader: Arc<Reloader>) {
    let shared = &reloader.shared;
    let (findings, mut reloaded) = (&shared.found, shared.reloaded.subscribe());
    let following = async {
        loop {
            let config = shared.generation.load().config.clone();
            let (names, consul) = (names(&config), config.consul.as_ref().map(|consul| consul.follow(findings)));
            change(findings, |found| {
                let had_services = config.consul.is_none() && !std::mem::take(&mut found.services).is_empty();
                found.addresses.extract_if(.., |name, _| !names.contains_key(name)).count() > 0 || had_services
            });
            let names = Vec::from_iter(
                names.iter().map(|(name, interval)| dns::follow(name, *interval, findings, dns::resolve)),
            );
            let sources = async {
                tokio::join!(OptionFuture::from(consul), join_all(names));
                std::future::pending().await
            };
            tokio::select! {
                () = sources => {}
                _ = reloaded.changed() => {}
            }
        }
    };
    let applying = async {
        let mut found = findings.subscribe();
        while found.changed().await.is_ok() {
            tokio::time::sleep(SETTLE).await;
            found.mark_unchanged();
            let reloader = reloader.clone();
            let _ = tokio::task::spawn_blocking(move || reloader.rebuild()).await;
        }
    };
    tokio::select! {
        biased;
        () = applying => {}
        () = following => {}
    }
}
