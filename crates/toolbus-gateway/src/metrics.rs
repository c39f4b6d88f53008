//! What `/metrics` shows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};
use tokio::time::Instant;
use toolbus::toolkit::outcome_name;
use toolbus::{Payload, Request, Result};

use crate::upstream::Upstream;

/// Past this many label sets, further tools and tenants are counted together.
const MAX_SERIES: usize = 5000;
const OTHER: &str = "(other)";
const BUCKETS: [f64; 13] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0];

/// No label holds text that a caller chose: tools come from the catalog, and tenants are verified.
#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Labels {
    upstream: Arc<str>,
    method: &'static str,
    tool: Arc<str>,
    tenant: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ErrorLabels {
    #[prometheus(flatten)]
    call: Labels,
    kind: &'static str,
}

pub(crate) struct Metrics {
    series: AtomicUsize,
    calls: Family<Labels, Counter>,
    errors: Family<ErrorLabels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
}

/// Counts a call when it is dropped, so that a cancelled one counts too.
pub(crate) struct Measure<'a> {
    metrics: &'a Metrics,
    labels: Labels,
    began: Instant,
    outcome: &'static str,
}

impl Metrics {
    pub fn new() -> Self {
        let durations = Family::new_with_constructor((|| Histogram::new(BUCKETS)) as fn() -> _);
        Self { series: AtomicUsize::new(0), calls: Family::default(), errors: Family::default(), durations }
    }

    pub fn begin(
        &self,
        method: &'static str,
        upstream: Option<&Upstream>,
        tool: Option<&Arc<str>>,
        request: &Request,
    ) -> Measure<'_> {
        let labels = Labels {
            upstream: upstream.map(|upstream| upstream.name.clone()).unwrap_or_default(),
            method,
            tool: tool.cloned().unwrap_or_default(),
            tenant: request.context.snapshot().tenant().map(Arc::from).unwrap_or_default(),
        };
        Measure { metrics: self, labels, began: Instant::now(), outcome: "cancelled" }
    }

    fn record(&self, mut labels: Labels, took: Duration, outcome: &'static str) {
        if self.calls.get(&labels).is_none() && self.series.fetch_add(1, Ordering::Relaxed) >= MAX_SERIES {
            (labels.tool, labels.tenant) = (OTHER.into(), OTHER.into());
        }
        self.calls.get_or_create(&labels).inc();
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
        if !matches!(outcome, "ok" | "input_required") {
            self.errors.get_or_create(&ErrorLabels { call: labels, kind: outcome }).inc();
        }
    }

    pub fn render(&self, upstreams: &[Arc<Upstream>], open_streams: usize) -> String {
        let mut registry = Registry::with_prefix("toolbus");
        registry.register("calls", "Requests for a tool, prompt, resource or completion", self.calls.clone());
        registry.register("call_errors", "Those that failed, by the kind of failure", self.errors.clone());
        registry.register_with_unit("call_duration", "How long they took", Unit::Seconds, self.durations.clone());
        registry.register(
            "open_streams",
            "Event streams that are open to clients",
            ConstGauge::new(open_streams as i64),
        );
        let mut per_upstream = |name, help, read: fn(&Upstream) -> usize| {
            let gauges = Family::<[(&str, String); 1], Gauge>::default();
            for upstream in upstreams {
                gauges.get_or_create(&[("upstream", upstream.config.name.clone())]).set(read(upstream) as i64);
            }
            registry.register(name, help, gauges);
        };
        per_upstream("upstream_up", "Whether its lists could be read", |upstream| upstream.status().is_up().into());
        per_upstream("upstream_breaker_open", "Whether calls to it are paused", |upstream| {
            upstream.breaker.is_open().into()
        });
        per_upstream("upstream_running_calls", "Calls that wait for it", |upstream| upstream.concurrency.running());
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}

impl Measure<'_> {
    pub fn end(mut self, outcome: Result<Payload>) -> Result<Payload> {
        self.outcome = outcome_name(&outcome);
        outcome
    }
}

impl Drop for Measure<'_> {
    fn drop(&mut self) {
        self.metrics.record(self.labels.clone(), self.began.elapsed(), self.outcome);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_sets_are_bounded_and_no_call_goes_uncounted() {
        let metrics = Metrics::new();
        for tenant in 0..MAX_SERIES + 7 {
            let labels = Labels {
                upstream: "up".into(),
                method: "tools/call",
                tool: "t".into(),
                tenant: tenant.to_string().into(),
            };
            metrics.record(labels, Duration::ZERO, "ok");
        }
        let text = metrics.render(&[], 0);
        assert_eq!(text.matches("\ntoolbus_calls_total{").count(), MAX_SERIES + 1);
        assert!(text.contains("tool=\"(other)\",tenant=\"(other)\"} 7\n"));
    }
}
