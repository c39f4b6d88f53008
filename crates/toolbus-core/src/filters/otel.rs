//! Joining our spans to OpenTelemetry's, where a subscriber exports them.

use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::propagation::Trace;

/// Makes `span` a child of `trace`, and `trace` then names `span`.
pub(super) fn adopt(span: &Span, trace: &mut Option<Trace>, is_client: bool) {
    if span.is_disabled() {
        return;
    }
    // A handler may have opened spans of its own, which are then the nearer parents of its calls.
    let is_inside =
        |parent: &Trace| is_client && Span::current().context().span().span_context().trace_id() == parent.id.into();
    if let Some(parent) = trace.as_ref().filter(|parent| !is_inside(parent)) {
        let state = parent.state.as_ref().and_then(|state| state.parse().ok()).unwrap_or_default();
        let flags = TraceFlags::default().with_sampled(parent.is_sampled);
        let remote = SpanContext::new(parent.id.into(), parent.span.into(), flags, true, state);
        let _no_exporter = span.set_parent(opentelemetry::Context::new().with_remote_span_context(remote));
    }
    let context = span.context();
    let exported = context.span();
    let own = exported.span_context();
    if own.is_valid() {
        *trace = Some(Trace {
            id: u128::from_be_bytes(own.trace_id().to_bytes()),
            span: u64::from_be_bytes(own.span_id().to_bytes()),
            is_sampled: own.is_sampled(),
            state: trace.take().and_then(|parent| parent.state),
        });
    }
}
