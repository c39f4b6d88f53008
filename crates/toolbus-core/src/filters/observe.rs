//! A span and an event for each request that is served or sent, and the hold of its time budget.
//!
//! Spans follow the OpenTelemetry conventions for MCP. Events leave out error messages, which may
//! quote arguments.

use std::sync::Arc;

use tokio::time::Instant;
use toolbus_protocol::{Json, Method, Payload, meta};
use tracing::field::Empty;
use tracing::{Instrument, Level, Span};

use crate::overload::aside;
use crate::propagation::{Trace, until};
use crate::{BoxFuture, Filter, Handler, Next, Request, Result, Snapshot};

const TARGET: &str = "toolbus::call";
const CANCELLED: &str = "cancelled";

/// What an endpoint puts in front of its handler.
pub(crate) struct Inbound<H>(pub H);

impl<H: Handler> Handler for Inbound<H> {
    fn call(&self, mut request: Request) -> BoxFuture<'_, Result<Payload>> {
        if request.method == Method::Listen {
            request.context.0.snapshot.deadline = None;
            return self.0.call(request);
        }
        let mut watch = Watch::begin(&mut request, None);
        let (snapshot, span) = (request.context.0.snapshot.clone(), watch.as_ref().map(|watch| watch.span.clone()));
        let traceparent = snapshot.trace.as_ref().map(Trace::to_json);
        Box::pin(async move {
            // The handler is called inside the scope, since its first steps may be synchronous.
            let work = snapshot.bound(async {
                if aside::is_heavy_payload(&request.params) {
                    aside::step_aside(request.context.principal()).await;
                }
                self.0.call(request).await
            });
            let mut outcome = snapshot.scope(work).instrument(span.unwrap_or_else(Span::none)).await;
            if let (Ok(result), Some(traceparent)) = (&mut outcome, traceparent) {
                result.meta.set(meta::TRACEPARENT, traceparent);
            }
            watch.iter_mut().for_each(|watch| watch.end(&outcome));
            outcome
        })
    }
}

/// Gives each request that is sent a span and an event, and cancels it when its budget is spent.
/// A [`Client`](crate::client::Client) has one; an intermediary puts one before each connection.
///
/// ```
/// let filter = toolbus_core::Outbound::to("orders");
/// ```
#[derive(Clone, Debug)]
pub struct Outbound(Arc<str>);

impl Outbound {
    /// `server` names the server in spans and events.
    pub fn to(server: &str) -> Self {
        Self(server.into())
    }

    /// Sends a request that is no subscription.
    #[doc(hidden)]
    pub async fn send(&self, mut request: Request, to: &dyn Handler) -> Result<Payload> {
        let mut watch = Watch::begin(&mut request, Some(&self.0));
        let span = watch.as_ref().map(|watch| watch.span.clone()).filter(|span| !span.is_disabled());
        if span.is_some() || request.context.0.span.is_some() {
            request.context.0.span = span;
        }
        let outcome = match request.context.0.snapshot.deadline {
            None => to.call(request).await,
            deadline => Box::pin(until(deadline, async { to.call(request).await })).await,
        };
        watch.iter_mut().for_each(|watch| watch.end(&outcome));
        outcome
    }
}

impl Filter for Outbound {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move {
            if request.method == Method::Listen {
                return next.run(request).await;
            }
            self.send(request, &*next.into_handler()).await
        })
    }
}

/// One word for how a request ended: `ok`, `input_required`, `task`, `tool_error`, or the kind of its error.
///
/// ```
/// # use toolbus_core::{Error, ErrorKind, outcome_name};
/// assert_eq!(outcome_name(&Err(Error::new(ErrorKind::Timeout, "late"))), "timeout");
/// ```
pub fn outcome_name(outcome: &Result<Payload>) -> &'static str {
    match outcome {
        Ok(result) if result.fields.get("isError") == Some(&Json::TRUE) => "tool_error",
        Ok(result) if result.is_input_required() => "input_required",
        Ok(result) if result.is_task() => "task",
        Ok(_) => "ok",
        Err(error) => error.kind().name(),
    }
}

/// Reports a request when it is dropped, so that a cancelled one is reported too.
struct Watch<'a> {
    /// The server that the request goes to, unless we serve it.
    server: Option<&'a str>,
    method: Method,
    target: Option<Json>,
    snapshot: Snapshot,
    span: Span,
    began: Instant,
    outcome: &'static str,
}

macro_rules! event {
    ($watch:expr, $level:expr, $name:literal, $outcome:expr $(, $key:ident = $value:expr)*) => {
        tracing::event!(
            target: TARGET,
            parent: None,
            $level,
            trace_id = $watch.snapshot.trace_id(),
            tenant = $watch.snapshot.tenant(),
            server = $watch.server,
            method = format!("{:.128}", $watch.method),
            tool = $watch.target_if(Method::CallTool),
            prompt = $watch.target_if(Method::GetPrompt),
            duration_ms = $watch.began.elapsed().as_micros() as f64 / 1000.0,
            budget_ms = $watch.snapshot.budget().map(|left| left.as_millis() as u64),
            outcome = $outcome,
            $($key = $value,)*
            $name,
        )
    };
}

impl<'a> Watch<'a> {
    /// Gives the request a trace. There is no watch if nothing would record it.
    fn begin(request: &mut Request, server: Option<&'a str>) -> Option<Box<Self>> {
        if tracing::span_enabled!(target: TARGET, Level::INFO) || tracing::event_enabled!(target: TARGET, Level::INFO) {
            return Some(Box::new(Self::new(request, server)));
        }
        if request.context.0.snapshot.trace.is_none() {
            request.context.0.snapshot.trace = Some(Trace::start());
        }
        None
    }

    fn new(request: &mut Request, server: Option<&'a str>) -> Self {
        let began = request
            .context
            .0
            .arrival
            .as_ref()
            .filter(|_| server.is_none())
            .map_or_else(Instant::now, |arrival| arrival.at);
        let (method, target) = (request.method.clone(), request.params.fields.get("name").cloned());
        let mut watch = Self {
            server,
            method,
            target,
            snapshot: Snapshot::default(),
            span: Span::none(),
            began,
            outcome: CANCELLED,
        };
        watch.span = watch.open_span(request);
        let trace = &mut request.context.0.snapshot.trace;
        // A span that is not exported must not become a parent, so then the trace passes as it came.
        #[cfg(feature = "opentelemetry")]
        super::otel::adopt(&watch.span, trace, server.is_some());
        let trace = trace.get_or_insert_with(Trace::start);
        if !watch.span.is_disabled() {
            watch.span.record("trace_id", trace.id_text());
        }
        watch.snapshot = request.context.0.snapshot.clone();
        if server.is_none() {
            let is_asked_for = || tracing::enabled!(target: "toolbus::arguments", Level::TRACE);
            event!(
                watch,
                Level::INFO,
                "server entry",
                "received",
                arguments = request.arguments().filter(|_| is_asked_for()).map(Json::text)
            );
        }
        watch
    }

    fn target_if(&self, method: Method) -> Option<String> {
        let name = self.target.as_ref().filter(|_| self.method == method)?.as_str()?;
        Some(name.chars().take(128).collect())
    }

    fn open_span(&self, request: &Request) -> Span {
        let arrival = request.context.0.arrival.as_ref().filter(|_| self.server.is_none());
        tracing::info_span!(
            target: TARGET,
            "mcp",
            otel.name = match self.target_if(Method::CallTool).or_else(|| self.target_if(Method::GetPrompt)) {
                Some(name) => format!("{} {name}", self.method),
                None => format!("{:.128}", self.method),
            },
            otel.kind = if self.server.is_some() { "client" } else { "server" },
            otel.status_code = Empty,
            trace_id = Empty,
            mcp.method.name = format!("{:.128}", self.method),
            mcp.protocol.version = arrival.map(|arrival| arrival.revision.as_str()),
            mcp.resource.uri = request.target().filter(|_| self.method == Method::ReadResource).map(|uri| format!("{uri:.1024}")),
            jsonrpc.request.id = arrival.map(|arrival| format!("{:.128}", arrival.id.to_string().trim_matches('"'))),
            gen_ai.operation.name = (self.method == Method::CallTool).then_some("execute_tool"),
            gen_ai.tool.name = self.target_if(Method::CallTool),
            gen_ai.prompt.name = self.target_if(Method::GetPrompt),
            network.transport = arrival.map(|_| if request.context.0.headers.is_some() { "tcp" } else { "pipe" }),
            toolbus.server = self.server,
            toolbus.tenant = request.context.0.snapshot.tenant(),
            "error.type" = Empty,
            rpc.response.status_code = Empty,
        )
    }

    fn end(&mut self, outcome: &Result<Payload>) {
        self.outcome = outcome_name(outcome);
        if self.span.is_disabled() || !self.has_failed() {
            return;
        }
        // The conventions want what the peer sees: an `isError` result, or a JSON-RPC code.
        let error =
            outcome.as_ref().err().filter(|error| !(self.method == Method::CallTool && error.is_for_the_model()));
        let code =
            error.and_then(|error| if self.server.is_some() { error.remote_code() } else { Some(error.to_rpc().code) });
        let code = code.map(|code| code.to_string());
        self.span
            .record("error.type", code.as_deref().unwrap_or(if error.is_some() { self.outcome } else { "tool_error" }));
        self.span.record("rpc.response.status_code", code);
        self.span.record("otel.status_code", "error");
    }

    fn has_failed(&self) -> bool {
        !matches!(self.outcome, "ok" | "input_required" | "task")
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if self.outcome == CANCELLED {
            self.span.record("error.type", CANCELLED);
        }
        match self.server {
            Some(_) => event!(self, Level::INFO, "client send", self.outcome),
            None => event!(self, Level::INFO, "handler done", self.outcome),
        }
    }
}
