//! A client's settings.

use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use toolbus_protocol::types::*;
use toolbus_protocol::{Method, Versions};

use super::inputs::with_defaults;
use super::tap::Tap;
use super::{Client, Connection, Inputs, Traffic};
use crate::filter::Filters;
use crate::transport::Transport;
use crate::{Error, ErrorKind, Filter, Limits, Request, Result, Retry, Timeout};

pub(crate) type LogCallback = Arc<dyn Fn(LogMessage) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub info: Implementation,
    pub versions: Versions,
    pub limits: Limits,
    pub timeout: Timeout,
    pub retry: Retry,
    pub refresh: Duration,
    pub validate: bool,
    pub probe_timeout: Duration,
    pub connect_timeout: Duration,
    pub declared: ClientCapabilities,
    pub inputs: Inputs,
    pub log: Option<(LogLevel, LogCallback)>,
    pub tap: Option<Tap>,
    pub filters: Filters,
    pub relay: bool,
    pub shared: bool,
    pub prefers_session: bool,
    pub secrets: Vec<String>,
    pub mask: Option<Arc<dyn super::Mask>>,
}

impl Settings {
    /// What was declared outright, and what the callbacks imply.
    pub fn capabilities(&self) -> ClientCapabilities {
        let mut all = if self.relay { self.declared.clone() } else { self.declared.clone().with_tasks() };
        if self.inputs.handles(&Method::Elicit) {
            all.elicitation.get_or_insert_with(|| Map::from_iter([("form".to_owned(), Map::new().into())]));
        }
        if self.inputs.handles(&Method::Sample) {
            all.sampling.get_or_insert_default();
        }
        if self.inputs.handles(&Method::ListRoots) {
            all.roots.get_or_insert_default();
        }
        all
    }

    /// The failure of a negotiation, with what each side offered.
    pub fn mismatch(&self, offered: &[String]) -> Error {
        let offered = offered.iter().take(10).map(|name| format!("{:.40}", name.escape_debug().to_string()));
        let offered = offered.collect::<Vec<_>>().join(", ");
        let message =
            format!("the server offers {offered}; this client allows {}; widen `versions` to connect", self.versions);
        Error::new(ErrorKind::UnsupportedVersion, message)
    }
}

/// Sets up a [`Client`]. Start with [`Client::builder`].
///
/// ```
/// # use toolbus_core::{client::Client, server::{Server, ToolDef}, transport::Memory};
/// # use toolbus_protocol::{Revision, types::{LogLevel, Root}};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// # let endpoint = Server::new("demo", "1.0").tool(ToolDef::new("ping", || async { Ok("pong") })).build().await?;
/// let client = Client::builder("my-agent", "1.0.0")
///     .versions(Revision::V2025_11_25)
///     .roots([Root::new("file:///srv/shop")])
///     .on_log(LogLevel::Warning, |message| eprintln!("{}", message.data))
///     .connect(Memory::new(&endpoint))
///     .await?;
/// assert_eq!(client.revision(), Revision::V2025_11_25);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder(Settings);

toolbus_protocol::opaque_debug!(ClientBuilder);

impl ClientBuilder {
    pub(super) fn new(info: Implementation) -> Self {
        Self(Settings {
            info,
            versions: Versions::default(),
            limits: Limits::default(),
            timeout: Timeout::default(),
            retry: Retry::default(),
            refresh: Duration::from_secs(300),
            validate: false,
            probe_timeout: Duration::from_secs(3),
            connect_timeout: Duration::from_secs(60),
            declared: ClientCapabilities::new(),
            inputs: Inputs::default(),
            log: None,
            tap: None,
            filters: Filters::default(),
            relay: false,
            shared: false,
            prefers_session: false,
            secrets: Vec::new(),
            mask: None,
        })
    }

    /// Uses a legacy session, if the server supports both that and the stateless revision. Some servers keep state or
    /// ask questions only in a session.
    pub fn prefer_session(self) -> Self {
        Self(Settings { prefers_session: true, ..self.0 })
    }

    /// Pins a revision, or allows a range. By default, the newest that the server speaks is used.
    pub fn versions(mut self, versions: impl Into<Versions>) -> Self {
        self.0.versions = versions.into();
        self
    }

    /// Sets the limits on what the server can send.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.0.limits = limits;
        self
    }

    /// Sets each call's timeout. The default is 60 s, renewed by progress, up to 10 min.
    pub fn timeout(mut self, timeout: Timeout) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// Sets how often a request is sent again where that is safe. The default is twice.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.0.retry = retry;
        self
    }

    /// Sets how long to cache a list that has no `ttlMs`. The default is 5 minutes.
    pub fn refresh(mut self, refresh: Duration) -> Self {
        self.0.refresh = refresh;
        self
    }

    /// Checks a tool's arguments before they are sent, and its structured result, as a server
    /// does. Bad arguments give an `isError` result. It is off by default.
    pub fn validate(mut self, validate: bool) -> Self {
        self.0.validate = validate;
        self
    }

    /// Sets how long the server may ignore `server/discover` before `initialize` is tried too.
    /// The default is 3 s.
    pub fn probe_timeout(mut self, timeout: Duration) -> Self {
        self.0.probe_timeout = timeout;
        self
    }

    /// Sets how long starting the server and agreeing on a revision may take. The default is 60 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.0.connect_timeout = timeout;
        self
    }

    /// Declares more than the callbacks imply: extensions, URL questions, or sampling with tools.
    pub fn capabilities(mut self, capabilities: ClientCapabilities) -> Self {
        self.0.declared = capabilities;
        self
    }

    /// Answers questions to the user. The call's timeout stops while the callback runs. Fields
    /// that an accepted form leaves out get their defaults (SEP-1034).
    ///
    /// The callback is cloned for each question, and is dropped if its call is.
    ///
    /// ```
    /// # use toolbus_core::client::Client;
    /// # use toolbus_protocol::types::ElicitResult;
    /// let builder = Client::builder("my-agent", "1.0.0").on_elicit(async |question| {
    ///     eprintln!("declining: {}", question.message);
    ///     Ok(ElicitResult::decline())
    /// });
    /// ```
    pub fn on_elicit<F>(self, answer: impl FnOnce(ElicitParams) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<ElicitResult>> + Send + 'static,
    {
        self.on_elicit_in_call(|question, _| answer(question))
    }

    /// Like [`ClientBuilder::on_elicit`], but the callback also gets the call that asks.
    ///
    /// A server older than 2026-07-28 can ask outside any call. On stdio it may not say which call asks, and you then
    /// get the most likely one.
    pub fn on_elicit_in_call<F>(
        mut self,
        answer: impl FnOnce(ElicitParams, Option<Request>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<ElicitResult>> + Send + 'static,
    {
        self.0.inputs.set(Method::Elicit, move |question: ElicitParams, call| {
            let (form, answering) = (question.requested_schema.clone(), answer.clone()(question, call.cloned()));
            async move { Ok(with_defaults(answering.await?, form)) }
        });
        self
    }

    /// Answers requests to the model.
    ///
    /// ```
    /// # use toolbus_core::{Result, client::Client};
    /// # use toolbus_protocol::types::{SampleResult, SamplingMessage};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
    /// # async fn generate(_: &[SamplingMessage]) -> Result<String> { Ok(String::new()) }
    /// let builder = Client::builder("my-agent", "1.0.0")
    ///     .on_sample(async |request| Ok(SampleResult::assistant("small-1", generate(&request.messages).await?)));
    /// # Ok(()) }
    /// ```
    pub fn on_sample<F>(mut self, answer: impl FnOnce(SampleParams) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<SampleResult>> + Send + 'static,
    {
        self.0.inputs.set(Method::Sample, move |request, _| answer.clone()(request));
        self
    }

    /// Names the folders that the client works in.
    pub fn roots(mut self, roots: impl IntoIterator<Item = Root>) -> Self {
        let result = ListRootsResult::new(Vec::from_iter(roots));
        self.0.inputs.set(Method::ListRoots, move |_: IgnoredAny, _| std::future::ready(Ok(result.clone())));
        self
    }

    /// Receives the server's log messages at `level` and above. The callback must not block.
    pub fn on_log(mut self, level: LogLevel, receive: impl Fn(LogMessage) + Send + Sync + 'static) -> Self {
        self.0.log = Some((level, Arc::new(receive)));
        self
    }

    /// Shows each message as it is on the wire, and what else a server's process writes. That other
    /// output is [redacted](ClientBuilder::redact), and messages are not. The callback must not block.
    ///
    /// ```
    /// # use toolbus_core::client::Client;
    /// let builder = Client::builder("my-agent", "1.0.0")
    ///     .tap(|kind, bytes| eprintln!("{kind:?}: {}", bytes.escape_ascii()));
    /// ```
    pub fn tap(mut self, show: impl Fn(Traffic, &[u8]) + Send + Sync + 'static) -> Self {
        self.0.tap = Some(Arc::new(show));
        self
    }

    /// Adds a filter around each round of every request that the [`Client`] sends. The first filter that you add is the
    /// outermost. The timeout is outside all filters, and retries happen inside them.
    pub fn filter(mut self, filter: impl Filter) -> Self {
        self.0.filters.add(None, None, filter);
        self
    }

    /// Wraps the requests of one method.
    pub fn filter_method(mut self, method: Method, filter: impl Filter) -> Self {
        self.0.filters.add(Some(method), None, filter);
        self
    }

    /// Wraps the calls of one tool.
    pub fn filter_tool(mut self, name: &str, filter: impl Filter) -> Self {
        self.0.filters.add(Some(Method::CallTool), Some(name), filter);
        self
    }

    /// Hides this text, such as a token, wherever the server's stderr or stray output is logged or quoted.
    pub fn redact(mut self, secret: impl Into<String>) -> Self {
        self.0.secrets.extend(Some(secret.into()).filter(|secret| !secret.is_empty()));
        self
    }

    /// Passes all that the server sends through `mask`: results, errors, notifications and questions. What is given to
    /// [`ClientBuilder::redact`] is then hidden only in its stray output.
    #[doc(hidden)]
    pub fn mask(mut self, mask: Arc<dyn super::Mask>) -> Self {
        self.0.mask = Some(mask);
        self
    }

    /// Starts or reaches the server, and agrees on a revision.
    pub async fn connect(self, transport: impl Transport) -> Result<Client> {
        Client::connect(self.0, Arc::new(transport)).await
    }

    /// A connection for an intermediary that acts for one principal. It opens at its first call.
    ///
    /// A legacy server's question that no callback answers comes back as `input_required`, and
    /// its call is kept alive until the retry.
    pub fn relay(self, transport: Arc<dyn Transport>) -> Connection {
        Connection::new(Settings { relay: true, ..self.0 }, transport)
    }

    /// [`ClientBuilder::relay`], for several principals. A question or log message that names no
    /// call is shown to nobody, and a legacy server on stdio is told that it cannot ask.
    pub fn shared_relay(self, transport: Arc<dyn Transport>) -> Connection {
        Self(Settings { shared: true, ..self.0 }).relay(transport)
    }
}
