//! What `/metrics` shows.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};

use crate::policy::Hit;

/// Past this many label sets, further tools and tenants are counted together.
const MAX_SERIES: usize = 5000;
const OTHER: &str = "(other)";
const BUCKETS: [f64; 13] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0];

/// No label holds text that a caller chose: tools come from the catalog, and tenants are verified.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct Labels {
    pub upstream: Arc<str>,
    pub variant: Arc<str>,
    pub method: &'static str,
    pub tool: Arc<str>,
    pub tenant: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ErrorLabels {
    #[prometheus(flatten)]
    call: Labels,
    kind: &'static str,
}

pub(crate) struct Metrics {
    /// The members of the next two families, to be found without a lock.
    series: papaya::HashMap<Labels, (Counter, Histogram), foldhash::fast::RandomState>,
    calls: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    errors: Family<ErrorLabels, Counter>,
    reloads: Family<[(&'static str, &'static str); 1], Counter>,
    guard_hits: Family<[(&'static str, String); 3], Counter>,
    is_config_stale: Gauge,
    pub audit_dropped: Counter,
    pub compensations_failed: Counter,
}

pub(crate) fn is_failure(outcome: &str) -> bool {
    !matches!(outcome, "ok" | "input_required" | "task")
}

impl Default for Metrics {
    fn default() -> Self {
        let durations = Family::new_with_constructor((|| Histogram::new(BUCKETS)) as fn() -> _);
        let (series, calls, errors, reloads, is_config_stale, audit_dropped, compensations_failed) = Default::default();
        Self {
            guard_hits: Family::default(),
            series,
            calls,
            errors,
            durations,
            reloads,
            is_config_stale,
            audit_dropped,
            compensations_failed,
        }
    }
}

impl Metrics {
    pub(super) fn note_reload(&self, has_succeeded: bool) {
        self.reloads.get_or_create(&[("outcome", if has_succeeded { "ok" } else { "refused" })]).inc();
        self.is_config_stale.set((!has_succeeded).into());
    }

    pub fn count_hit(&self, Hit { guard, check, action, count }: &Hit) {
        let labels = [("guard", &**guard), ("check", check), ("action", action)]
            .map(|(name, value)| (name, value.replace(['"', '\\', '\n'], "_")));
        self.guard_hits.get_or_create(&labels).inc_by(*count as u64);
    }

    pub fn record(&self, mut labels: Labels, took: Duration, outcome: &'static str) {
        let all = self.series.pin();
        let (calls, durations) = all.get(&labels).unwrap_or_else(|| {
            if all.len() >= MAX_SERIES {
                (labels.tool, labels.tenant) = (OTHER.into(), OTHER.into());
            }
            let new = || (self.calls.get_or_create_owned(&labels), self.durations.get_or_create_owned(&labels));
            all.get_or_insert_with(labels.clone(), new)
        });
        calls.inc();
        durations.observe(took.as_secs_f64());
        if is_failure(outcome) {
            self.errors.get_or_create(&ErrorLabels { call: labels, kind: outcome }).inc();
        }
    }

    pub fn render(&self, open_streams: usize, add_gauges: impl FnOnce(&mut Registry)) -> String {
        let mut registry = Registry::with_prefix("toolbus");
        registry.register("calls", "Requests for a tool, prompt, resource or completion", self.calls.clone());
        registry.register("call_errors", "Requests that failed, by the kind of failure", self.errors.clone());
        registry.register_with_unit("call_duration", "How long they took", Unit::Seconds, self.durations.clone());
        registry.register(
            "open_streams",
            "Event streams that are open to clients",
            ConstGauge::new(open_streams as i64),
        );
        let tasks = tokio::runtime::Handle::try_current().map_or(0, |runtime| runtime.metrics().num_alive_tasks());
        registry.register("runtime_tasks", "Tasks of the async runtime that are alive", ConstGauge::new(tasks as i64));
        registry.register("guard_hits", "What guards have redacted, blocked or rewritten", self.guard_hits.clone());
        registry.register("config_reloads", "Attempts to put a new config in force", self.reloads.clone());
        registry.register("config_stale", "Whether the last reload was refused", self.is_config_stale.clone());
        registry.register("audit_dropped", "Records that the audit log lacks", self.audit_dropped.clone());
        let standing = "Steps of composites that stand, since they could not be undone";
        registry.register("compensations_failed", standing, self.compensations_failed.clone());
        let dropped = ConstCounter::new(toolbus::telemetry::Stderr::dropped());
        registry.register("log_dropped", "Lines that the log lacks, since nobody read them", dropped);
        add_gauges(&mut registry);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_sets_are_bounded_and_no_call_goes_uncounted() {
        let metrics = Metrics::default();
        for tenant in 0..MAX_SERIES + 7 {
            let labels = Labels {
                upstream: "up".into(),
                variant: "default".into(),
                method: "tools/call",
                tool: "t".into(),
                tenant: tenant.to_string().into(),
            };
            metrics.record(labels, Duration::ZERO, "ok");
        }
        let text = metrics.render(0, |_| {});
        assert_eq!(text.matches("\ntoolbus_calls_total{").count(), MAX_SERIES + 1);
        assert!(text.contains("tool=\"(other)\",tenant=\"(other)\"} 7\n"));
    }
}
