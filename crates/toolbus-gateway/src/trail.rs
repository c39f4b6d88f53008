//! What one request leaves in the metrics, the audit log and the console.

use std::sync::Arc;

use tokio::time::Instant;
use toolbus::toolkit::outcome_name;
use toolbus::types::CallToolResult;
use toolbus::{Error, Method, Payload, Principal, Request, Result};

use crate::audit::{Audit, Record};
use crate::caller::Caller;
use crate::console::Watched;
use crate::metrics::{Labels, is_failure};
use crate::policy::Refusal;
use crate::shared::Shared;
use crate::upstream::{Upstream, Variant};

pub(crate) enum Failure {
    /// The gateway did not send the request.
    Refused(Refusal),
    Failed(Error),
}

impl Failure {
    pub fn into_error(self) -> Error {
        match self {
            Self::Refused(Refusal { error, .. }) | Self::Failed(error) => error,
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// It is written when it is dropped, so that a cancelled request counts too.
pub(crate) struct Trail<'a> {
    shared: &'a Shared,
    principal: Option<Principal>,
    labels: Labels,
    began: Instant,
    outcome: &'static str,
    noted: Option<Box<Noted>>,
}

/// The record of a request, and who wants it.
struct Noted {
    record: Record,
    audit: Option<Arc<Audit>>,
    watched: Option<Watched>,
}

impl<'a> Trail<'a> {
    pub fn begin(shared: &'a Shared, caller: &Caller, request: &Request) -> Self {
        let method = match request.method {
            Method::CallTool => "tools/call",
            Method::GetPrompt => "prompts/get",
            Method::ReadResource => "resources/read",
            Method::UpdateTask => "tasks/update",
            Method::CancelTask => "tasks/cancel",
            _ => "completion/complete",
        };
        let tenant = caller.tenant().map(|tenant| tenant.name.clone());
        let tenant = tenant.or_else(|| request.context.snapshot().tenant().map(Arc::from)).unwrap_or_default();
        let (config, audit) = (&caller.generation.config, caller.generation.audit.clone());
        let is_watched = shared.activity.is_on(config);
        let noted = (audit.is_some() || is_watched).then(|| {
            let record =
                Record { method, trace_id: request.context.snapshot().trace_id(), ..Record::of(caller.principal()) };
            Box::new(Noted { record, audit, watched: None })
        });
        let (principal, labels) = (caller.principal().cloned(), Labels { method, tenant, ..Labels::default() });
        let mut trail = Self { shared, principal, labels, began: Instant::now(), outcome: "cancelled", noted };
        trail.note_request(request);
        if let Some(noted) = trail.noted.as_mut().filter(|_| is_watched) {
            noted.watched = Some(shared.activity.begin(config, &noted.record, request.arguments()));
        }
        trail
    }

    fn record(&mut self) -> Option<&mut Record> {
        Some(&mut self.noted.as_mut()?.record)
    }

    /// Notes the name and the arguments, before the gateway changes them.
    pub fn note_request(&mut self, request: &Request) {
        if let Some(Noted { record, audit, .. }) = self.noted.as_deref_mut() {
            record.name = request.target().map(|name| format!("{name:.512}"));
            record.task = request.context.task_id().map(String::from).or_else(|| task_in(&request.params));
            record.arguments = request.arguments().and_then(|arguments| audit.as_ref()?.disclose(arguments));
        }
    }

    /// Fails if the request's record could not be kept.
    pub fn check_room(&self) -> Result<(), Refusal> {
        self.noted.as_ref().and_then(|noted| noted.audit.as_ref()).map_or(Ok(()), |audit| audit.check_room())
    }

    /// Shows the console what is known so far.
    fn publish(&self) {
        if let Some(Noted { record, watched: Some(watched), .. }) = self.noted.as_deref() {
            watched.update(record);
        }
    }

    pub fn note_step(&mut self, step: String) {
        self.record().into_iter().for_each(|record| record.step = Some(step.clone()));
    }

    pub fn note_approval(&mut self, id: &str) {
        self.record().into_iter().for_each(|record| record.approval = Some(id.into()));
        self.publish();
    }

    pub fn name_tool(&mut self, tool: &Arc<str>) {
        self.labels.tool = tool.clone();
    }

    /// `id` is the upstream's own name for the item, and `tool` the callers' if it is a tool.
    pub fn aim(&mut self, upstream: &Upstream, id: &str, tool: Option<&Arc<str>>) {
        self.labels.upstream = upstream.name().clone();
        self.name_variant(upstream.variant(self.principal.as_ref()));
        tool.inspect(|tool| self.name_tool(tool));
        if let Some(record) = self.record() {
            (record.upstream, record.item) = (Some(upstream.name().to_string()), Some(format!("{id:.512}")));
        }
        self.publish();
    }

    pub fn name_variant(&mut self, variant: &Variant) {
        self.labels.variant = variant.name.clone();
        if let Some(record) = self.record() {
            record.variant = Some(variant.name.to_string());
        }
    }

    pub fn end(mut self, outcome: Result<Payload, Failure>) -> Result<Payload> {
        let (outcome, reason) = match outcome {
            Ok(result) => (Ok(result), None),
            Err(Failure::Failed(error)) => (Err(error), None),
            Err(Failure::Refused(Refusal { reason, error })) => (Err(error), Some(reason)),
        };
        if let (Some(record), Ok(created)) = (self.record(), &outcome)
            && created.is_task()
        {
            record.task = task_in(created);
        }
        self.outcome = match outcome_name(&outcome) {
            "failed" if reason.is_some() => "denied",
            name => name,
        };
        let has_failed = reason.is_none() && is_failure(self.outcome);
        if let Some(watched) = self.noted.as_ref().and_then(|noted| noted.watched.as_ref()).filter(|_| has_failed) {
            watched.note_error(|| match &outcome {
                Ok(result) => result.decode::<CallToolResult>().map(|result| result.text()).unwrap_or_default(),
                Err(error) => format!("{error:#}"),
            });
        }
        if let (Some(record), Some(reason)) = (self.record(), reason) {
            record.refuse(reason);
        }
        outcome
    }
}

/// An upstream's sealed id is long, and its start tells it from others.
fn task_in(message: &Payload) -> Option<String> {
    message.fields.get_str("taskId").map(|id| format!("{id:.32}"))
}

impl Drop for Trail<'_> {
    fn drop(&mut self) {
        let took = self.began.elapsed();
        if let Some(Noted { record, audit, watched }) = self.noted.take().map(|noted| *noted) {
            let record = Record { outcome: self.outcome, duration_ms: took.as_micros() as f64 / 1000.0, ..record };
            audit.iter().for_each(|audit| audit.write(&record));
            if let Some(watched) = watched {
                // A held call's time is a person's, and not its upstream's.
                if record.decision == "allow" && record.upstream.is_some() && record.approval.is_none() {
                    self.shared.activity.count(&self.labels.upstream, took, self.outcome);
                }
                watched.end(record);
            }
        }
        self.shared.metrics.record(std::mem::take(&mut self.labels), took, self.outcome);
    }
}
