//! What one request leaves in the metrics, the usage, the audit log and the console.

mod end;

use std::sync::Arc;

use tokio::time::Instant;
use toolbus::{Json, Method, Payload, Principal, Request, Result};

use super::call::Origin;
use super::guards::Guards;
use crate::catalog::{Caller, Item, Source};
use crate::config::DEFAULT_VARIANT;
use crate::model::{Kind, Refusal};
use crate::policy::Hit;
use crate::telemetry::{Audit, Counts, JournalEntry, Labels, Record, Telemetry, Watched};

/// It is written when it is dropped, so that a cancelled request counts too.
pub(super) struct CallRecord<'a> {
    telemetry: &'a Telemetry,
    /// Polls of tasks are too many to record, and change nothing. Nor does an explanation.
    is_kept: bool,
    /// What the stages have found, where a call is explained.
    trace: Option<Vec<String>>,
    principal: Option<Principal>,
    labels: Labels,
    began: Instant,
    outcome: &'static str,
    noted: Option<Box<Noted>>,
    guards: Option<Arc<Guards>>,
    /// Until a guard has seen the arguments, they may hold what it is there to keep out of the log.
    withholds_arguments: bool,
    /// The source's own name for its tool or prompt.
    item: Option<Arc<str>>,
    /// What it adds to the usage, if it counts there.
    counts: Option<Counts>,
    /// Whether it has passed every check.
    is_sent: bool,
}

/// The record of a request, and who wants it.
#[derive(Default)]
struct Noted {
    record: Record,
    audit: Option<Arc<Audit>>,
    entry: Option<JournalEntry>,
    watched: Option<Watched>,
    /// As they came, to keep what is hidden of them out of an error.
    arguments: Option<Json>,
    is_on_tenants_server: bool,
    sent_at: Option<Instant>,
}

impl<'a> CallRecord<'a> {
    fn unkept(telemetry: &'a Telemetry) -> Self {
        let (trace, principal, labels, noted, guards, withholds_arguments) = Default::default();
        Self {
            telemetry,
            is_kept: false,
            trace,
            principal,
            labels,
            began: Instant::now(),
            outcome: "cancelled",
            noted,
            guards,
            withholds_arguments,
            item: None,
            counts: None,
            is_sent: false,
        }
    }

    /// One that only collects a trace.
    pub fn tracing(telemetry: &'a Telemetry) -> Self {
        let mut record = Self::unkept(telemetry);
        record.trace = Some(Vec::new());
        record
    }

    /// `parent` is the span of the call that it is a step of.
    pub fn begin(
        telemetry: &'a Telemetry,
        caller: &Caller,
        request: &Request,
        origin: Origin<'_>,
        parent: Option<String>,
    ) -> Self {
        let method = match request.method {
            Method::CallTool => "tools/call",
            Method::GetPrompt => "prompts/get",
            Method::ReadResource => "resources/read",
            Method::Complete => "completion/complete",
            Method::GetSkill => "skills/get",
            Method::ReadDirectory => "resources/directory/read",
            // Its name is the record's `item`. As a label of the metrics it would have no bound.
            Method::Other(_) => "extension",
            Method::UpdateTask => "tasks/update",
            Method::CancelTask => "tasks/cancel",
            _ => {
                let mut own = Self::unkept(telemetry);
                own.principal = caller.principal().cloned();
                return own;
            }
        };
        let outputs = telemetry.outputs();
        let is_watched = telemetry.is_watched(&outputs);
        let noted = (outputs.audit.is_some() || is_watched).then(|| {
            let step = if let Origin::Step(step) = origin { Some(step.label()) } else { None };
            let trace_id = request.context.snapshot().trace_id();
            let record = Record {
                method,
                trace_id,
                step,
                endpoint: request.context.snapshot().endpoint().map(|name| name.to_string()),
                compensation: origin.is_compensation(),
                ..Record::of(caller.principal())
            };
            Box::new(Noted {
                record,
                audit: outputs.audit.clone(),
                arguments: request.arguments().cloned(),
                ..Noted::default()
            })
        });
        let labels = Labels { method, tenant: caller.plan.name.clone(), ..Labels::default() };
        let mut own = Self::unkept(telemetry);
        (own.is_kept, own.principal, own.labels, own.noted) = (true, caller.principal().cloned(), labels, noted);
        own.withholds_arguments =
            caller.plan.guards.iter().any(|guard| guard.on_arguments) || may_be_script(caller, request);
        own.note_request(request);
        // A worker's arguments were counted with the call that has made its task.
        let bytes_in =
            request.arguments().filter(|_| !matches!(origin, Origin::Worker)).map_or(0, |it| it.text().len());
        let is_counted = matches!(request.method, Method::CallTool | Method::GetPrompt | Method::ReadResource);
        own.counts = is_counted.then(|| Counts { bytes_in: bytes_in as u64, ..Counts::default() });
        if let Some(noted) = own.noted.as_mut().filter(|_| is_watched) {
            let watched = noted.watched.insert(telemetry.activity.begin(&noted.record, parent));
            let task = request.context.task_id().filter(|_| matches!(origin, Origin::Worker));
            task.map(Into::into)
                .or(request.params.fields.get_str("requestState"))
                .inspect(|it| watched.link(false, it));
            if !own.withholds_arguments {
                watched.show_arguments(request.arguments().and_then(|all| outputs.disclosure.arguments(all)));
            }
        }
        own
    }

    /// Notes the guards of the request. Without one on its arguments, those can be recorded, unless they go on to steps.
    pub fn note_guards(&mut self, guards: Option<&Arc<Guards>>, request: &Request, has_steps: bool) {
        self.trace.iter_mut().for_each(|trace| trace.extend(guards.into_iter().flat_map(|guards| guards.explain())));
        self.guards = guards.cloned();
        if self.withholds_arguments && !has_steps && guards.is_none_or(|guards| !guards.on_arguments()) {
            self.release(request.arguments());
            self.withholds_arguments = false;
        }
    }

    pub fn note_passed_arguments(&mut self) {
        if let Some(passed) = self.guards.as_ref().and_then(|guards| guards.passed_arguments.lock().take()) {
            self.release(Some(&passed));
        }
    }

    fn release(&mut self, arguments: Option<&Json>) {
        if let Some(Noted { record, audit, watched, .. }) = self.noted.as_deref_mut() {
            record.arguments = arguments.and_then(|arguments| audit.as_ref()?.disclose(arguments));
            let shown = || arguments.and_then(|all| self.telemetry.outputs().disclosure.arguments(all));
            watched.iter().for_each(|watched| watched.show_arguments(shown()));
        }
    }

    pub fn trace(&mut self) -> Option<&mut Vec<String>> {
        self.trace.as_mut()
    }

    pub fn into_trace(mut self) -> Vec<String> {
        let hits = self.guards.take().map(|guards| guards.take_hits()).unwrap_or_default();
        let told = hits.iter().map(|Hit { guard, check, action, count }| {
            format!("the guard {guard:?} acts on the arguments: {action} {check}, {count} found")
        });
        self.trace.take().into_iter().flatten().chain(told).collect()
    }

    fn record(&mut self) -> Option<&mut Record> {
        Some(&mut self.noted.as_mut()?.record)
    }

    /// Notes the name and the arguments, before the gateway changes them.
    pub fn note_request(&mut self, request: &Request) {
        if let Some(Noted { record, audit, .. }) = self.noted.as_deref_mut() {
            record.name = request.target().map(|name| format!("{name:.512}"));
            record.task = request.context.task_id().map(String::from).or_else(|| task_in(&request.params));
            record.arguments = request
                .arguments()
                .filter(|_| !self.withholds_arguments)
                .and_then(|arguments| audit.as_ref()?.disclose(arguments));
        }
    }

    /// Fails if the request's record could not be kept.
    pub fn check_room(&self) -> Result<(), Refusal> {
        self.noted.as_ref().and_then(|noted| noted.audit.as_ref()).map_or(Ok(()), |audit| audit.check_room())
    }

    pub fn is_journaled(&self) -> bool {
        self.noted.as_ref().is_some_and(|noted| noted.audit.is_some())
    }

    /// Makes sure that a request which is about to be sent has a record even after a crash.
    pub async fn note_dispatch(&mut self) -> Result<(), Refusal> {
        let Some(Noted { record, audit: Some(audit), entry, .. }) = self.noted.as_deref_mut() else { return Ok(()) };
        *entry = audit.enter(record);
        if let Some(entry) = entry { audit.secure(entry).await } else { Ok(()) }
    }

    /// Shows the console what is known so far.
    fn publish(&self) {
        if let Some(Noted { record, watched: Some(watched), .. }) = self.noted.as_deref() {
            watched.update(record);
        }
    }

    pub fn note_approval(&mut self, id: &str) {
        self.record().into_iter().for_each(|record| record.approval = Some(id.into()));
        self.watched().inspect(|watched| watched.hold(true));
        self.publish();
    }

    /// Notes that it no longer waits for approval.
    pub fn note_decision(&self) {
        self.watched().inspect(|watched| watched.hold(false));
    }

    fn watched(&self) -> Option<&Watched> {
        self.noted.as_ref()?.watched.as_ref()
    }

    /// By which the console knows it.
    pub fn span(&self) -> Option<String> {
        self.watched().map(Watched::span)
    }

    pub fn note_sending(&mut self) {
        self.is_sent = true;
        self.noted.iter_mut().for_each(|noted| noted.sent_at = Some(Instant::now()));
    }

    pub fn name_item(&mut self, item: &Item) {
        self.item = Some(item.own_name.clone());
        if item.kind == Kind::Tool {
            self.labels.tool = item.exposed.clone();
        }
    }

    /// `id` is the source's own name or URI for what is asked, and `item` is given for a tool or a prompt.
    pub fn aim(&mut self, source: &Source, id: &str, item: Option<&Item>) {
        self.labels.upstream = source.name().clone();
        match source.upstream() {
            Some(upstream) => {
                let variant = upstream.variant(self.principal.as_ref());
                self.name_variant(&variant.name);
                self.noted.iter_mut().for_each(|it| it.is_on_tenants_server = variant.hosts[0].config.is_one_tenants);
            }
            None => self.name_variant(&DEFAULT_VARIANT.into()),
        }
        item.inspect(|item| self.name_item(item));
        if let Some(record) = self.record() {
            (record.upstream, record.item) = (Some(source.name().to_string()), Some(format!("{id:.512}")));
        }
        self.publish();
    }

    pub fn name_variant(&mut self, variant: &Arc<str>) {
        self.labels.variant = variant.clone();
        if let Some(record) = self.record() {
            record.variant = Some(variant.to_string());
        }
    }
}

/// An upstream's sealed id is long, and its start tells it from others.
fn task_in(message: &Payload) -> Option<String> {
    message.fields.get_str("taskId").map(|id| format!("{id:.32}"))
}

fn may_be_script(caller: &Caller, request: &Request) -> bool {
    caller.has_scripts() && request.target().is_some_and(|name| name == super::RUN_SCRIPT)
}
