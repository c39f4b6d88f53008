//! What `/metrics` says about the upstreams and the bytes in flight.

use std::collections::HashMap;
use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use toolbus::unstable::overload::ByteBudget;

use crate::catalog::{Catalog, Source};
use crate::model::Kind;
use crate::upstream::Upstream;

pub(crate) fn add_bytes(registry: &mut Registry, budget: &ByteBudget) {
    registry.register(
        "bytes_in_flight",
        "What large messages take of `max_bytes_in_flight`",
        ConstGauge::new(budget.used() as i64),
    );
}

pub(crate) fn add_upstreams(registry: &mut Registry, catalog: &Catalog) {
    let mut per_upstream = |name, help, read: fn(&Source, &Upstream) -> usize| {
        let gauges = Family::<[(&str, Arc<str>); 1], Gauge>::default();
        for (source, upstream) in catalog.sources.iter().filter_map(|source| Some((source, source.upstream()?))) {
            gauges.get_or_create(&[("upstream", upstream.name().clone())]).set(read(source, upstream) as i64);
        }
        registry.register(name, help, gauges);
    };
    per_upstream("upstream_up", "Whether its lists could be read", |source, _| source.is_up().into());
    per_upstream(
        "upstream_breaker_open",
        "Whether any tenant's calls to any of its replicas are paused",
        |_, upstream| upstream.hosts().any(|host| host.attempts.breakers.is_any_open()).into(),
    );
    per_upstream("upstream_running_calls", "Calls that wait for it", |_, upstream| {
        upstream.hosts().map(|host| host.attempts.concurrency.running()).sum()
    });
    per_upstream("upstream_instances", "Its processes or sessions for callers", |_, upstream| {
        upstream.hosts().map(|host| host.census().running).sum()
    });
    let withheld = "Its tools that nobody is served, as when they differ from their pins";
    per_upstream("upstream_withheld_tools", withheld, |source, _| {
        let offers = source.common_offers();
        offers.iter().flat_map(|offer| offer.items(Kind::Tool)).filter(|tool| tool.withheld().is_some()).count()
    });
    let events = Family::<[(&str, Arc<str>); 2], Counter>::default();
    for upstream in
        catalog.sources.iter().chain(catalog.own.iter().flat_map(HashMap::values)).filter_map(|it| it.upstream())
    {
        for census in upstream.hosts().map(|host| host.census()) {
            for (event, count) in [("evicted", census.evicted), ("refused", census.refused), ("hung", census.hung)] {
                events.get_or_create(&[("upstream", upstream.name().clone()), ("event", event.into())]).inc_by(count);
            }
        }
    }
    registry.register(
        "upstream_instance_events",
        "Instances that made room or hung, and calls that found no room",
        events,
    );
    let hosts = Family::<[(&str, Arc<str>); 2], Gauge>::default();
    for (upstream, variant) in catalog.upstreams().flat_map(|it| it.variants.iter().map(move |variant| (it, variant))) {
        let labels = [("upstream", upstream.name().clone()), ("variant", variant.name.clone())];
        hosts.get_or_create(&labels).set(variant.hosts.iter().filter(|host| host.is_up()).count() as i64);
    }
    registry.register("variant_replicas_up", "How many of its replicas are up", hosts);
}
