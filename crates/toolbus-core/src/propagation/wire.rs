//! A snapshot in a request's `_meta`, or in W3C headers.

use std::borrow::Cow;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use tokio::time::Instant;
use toolbus_protocol::{Json, Object, meta};

use super::baggage::Baggage;
use super::{Snapshot, Trace};
use crate::{Error, ErrorKind, Limits, Result};

static TRACEPARENT: HeaderName = HeaderName::from_static(meta::TRACEPARENT);
static TRACESTATE: HeaderName = HeaderName::from_static(meta::TRACESTATE);
static BAGGAGE: HeaderName = HeaderName::from_static(meta::BAGGAGE);

impl Snapshot {
    /// Takes the keys out of `_meta`, so that none is passed on as it came. `_meta` goes before
    /// the headers, which belong to a connection's hop and not to the call.
    pub(crate) fn read(&mut self, fields: &mut Object, headers: Option<&HeaderMap>, limits: &Limits) -> Result<()> {
        let [parent, state, baggage, budget, tenant] = match fields.is_empty() {
            true => Default::default(),
            false => [meta::TRACEPARENT, meta::TRACESTATE, meta::BAGGAGE, meta::BUDGET, meta::TENANT]
                .map(|key| fields.remove(key)),
        };
        let header = |name: &HeaderName| {
            let mut values = headers?.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).peekable();
            values.peek()?;
            Some(Vec::from_iter(values).join(",")).filter(|text| !text.is_empty())
        };
        self.trace = match &parent {
            Some(parent) => parent
                .as_str()
                .and_then(|parent| Trace::parse(&parent, state.as_ref().and_then(Json::as_str).as_deref())),
            None => header(&TRACEPARENT).and_then(|parent| Trace::parse(&parent, header(&TRACESTATE).as_deref())),
        };
        if let Some(text) = baggage.as_ref().and_then(Json::as_str).or_else(|| header(&BAGGAGE).map(Cow::Owned)) {
            check_baggage(&text, limits)?;
            self.baggage = Baggage::parse(&text);
        }
        self.claimed_tenant = tenant.as_ref().and_then(Json::as_str).filter(|name| name.len() <= 256).map(Into::into);
        if let Some(budget) = budget.filter(|budget| !budget.is_null()) {
            let millis: f64 = budget.text().parse().map_err(|_| {
                Error::new(
                    ErrorKind::InvalidParams,
                    format!("\"{}\" in `params._meta` must be a number of milliseconds", meta::BUDGET),
                )
            })?;
            *self = std::mem::take(self).with_budget(Duration::from_millis(millis as u64));
        }
        Ok(())
    }

    /// Writes the keys, with the budget as it is now. What the caller has set by hand stays.
    pub(crate) fn write(&self, fields: &mut Object, limits: &Limits) -> Result<()> {
        if let Some(trace) = self.trace.as_ref().filter(|_| fields.get(meta::TRACEPARENT).is_none()) {
            fields.set(meta::TRACEPARENT, trace.to_json());
            trace.state.iter().for_each(|state| fields.set(meta::TRACESTATE, &**state));
        }
        if let Some(text) = self.baggage.text().filter(|_| fields.get(meta::BAGGAGE).is_none()) {
            check_baggage(text, limits)?;
            fields.set(meta::BAGGAGE, text);
        }
        if let Some(tenant) = self.tenant() {
            fields.set(meta::TENANT, tenant);
        }
        match self.budget().map(|left| left.as_millis() as u64) {
            Some(0) => return Err(spent()),
            Some(millis) => fields.set(meta::BUDGET, serde_json::Value::from(millis)),
            None => {}
        }
        Ok(())
    }

    /// Writes the trace and the baggage as W3C headers, for a request that is not MCP.
    pub fn write_headers(&self, headers: &mut HeaderMap) {
        let parent = self.trace.as_ref().map(Trace::traceparent);
        let state = self.trace.as_ref().and_then(|trace| trace.state.as_deref());
        for (name, text) in [(&TRACEPARENT, parent.as_deref()), (&TRACESTATE, state), (&BAGGAGE, self.baggage.text())] {
            headers.extend(text.and_then(|text| text.parse().ok()).map(|value| (name.clone(), value)));
        }
    }

    /// Drops `work` when the budget is spent, and does not start it if it already is.
    pub(crate) fn bound<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: Future<Output = Result<T>>,
    {
        until(self.deadline, work)
    }
}

/// [`Snapshot::bound`], for a deadline.
pub(crate) async fn until<T>(deadline: Option<Instant>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(deadline) = deadline else { return work.await };
    if deadline <= Instant::now() {
        return Err(spent());
    }
    Box::pin(tokio::time::timeout_at(deadline, work)).await.unwrap_or_else(|_| Err(spent()))
}

fn spent() -> Error {
    Error::new(ErrorKind::BudgetSpent, "the call's time budget is spent; give it a larger one, or ask for less")
}

fn check_baggage(text: &str, limits: &Limits) -> Result<()> {
    let limit = limits.max_baggage_bytes;
    let refusal = || format!("the baggage is larger than {limit} bytes; send less, or raise `max_baggage_bytes`");
    if text.len() <= limit { Ok(()) } else { Err(Error::new(ErrorKind::Limit, refusal())) }
}
