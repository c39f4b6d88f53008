//! A legacy client's session, which turns each of its requests into a stateless one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};
use toolbus_protocol::legacy::{InitializeParams, SetLevelParams};
use toolbus_protocol::types::{ListenParams, LogLevel, SubscriptionFilter};
use toolbus_protocol::{Json, Malformed, Message, Method, Object, Payload, RequestId, Revision, RpcError, meta};

use super::asking::Asking;
use super::downgrade;
use super::served_tasks::{self, ServedTasks};
use crate::edge::{Endpoint, Exchange, Reply};
use crate::session::Life;
use crate::{Call, Change, Context, Error, ErrorKind, Event, Permit, Request, Result, Sink, rounds};

/// What `initialize` and `logging/setLevel` settled.
#[derive(Clone, Serialize, Deserialize)]
struct Terms {
    /// A session of format 1 has none.
    #[serde(default = "new_id")]
    id: u64,
    revision: Revision,
    capabilities: Json,
    client_info: Option<Json>,
    log_level: LogLevel,
    /// Whether the server has said that it has tasks.
    has_tasks: bool,
    /// The kinds of question that the client can answer as tasks of its own.
    as_tasks: Vec<Method>,
}

/// All that another replica needs to go on with a session.
#[derive(Serialize, Deserialize)]
struct Memento {
    terms: Terms,
    uris: BTreeSet<String>,
}

pub(crate) struct Session {
    endpoint: Endpoint,
    terms: Mutex<Option<Terms>>,
    asking: Asking,
    /// Where changes go: the GET stream, or the one channel.
    events: Sink,
    /// Subscriptions by URI. `None` is the one for the lists.
    watches: Mutex<HashMap<Option<String>, DropGuard>>,
    closing: CancellationToken,
    pub life: Arc<Life>,
    /// Marks each change of the memento.
    pub changed: Notify,
}

impl Session {
    /// A session that waits for `initialize`, and the stream of its change notifications.
    pub fn new(endpoint: Endpoint, closing: CancellationToken) -> (Arc<Self>, Exchange) {
        let events = Sink::default();
        let closed = closing.clone().cancelled_owned();
        let stream = Call::new(events.clone(), async move {
            closed.await;
            Ok(Payload::default())
        });
        // Change notifications read the same in every legacy revision, and only the last has those of tasks.
        let mut listen = Request::new(Method::Listen, Object::new(), Context::default());
        let reply = Reply { id: None, ..Reply::to(0.into(), &mut listen, Revision::V2025_11_25, downgrade::conclude) };
        let asking = Asking::new(closing.clone(), events.clone(), endpoint.limits());
        let (terms, watches, changed) = Default::default();
        let life = Arc::new(Life { closing: closing.clone(), has_hung_up: false.into() });
        let session = Self { endpoint, terms, asking, events, watches, closing, life, changed };
        (Arc::new(session), Exchange::running(stream, reply))
    }

    pub fn revision(&self) -> Option<Revision> {
        self.terms.lock().as_ref().map(|terms| terms.revision)
    }

    /// Whether a request without a revision of its own belongs to this session.
    pub fn accepts(&self, method: &Method) -> bool {
        matches!(method, Method::Initialize | Method::Ping) || self.revision().is_some()
    }

    pub fn admit_batch(&self, messages: &[Result<Message, Malformed>]) -> Result<()> {
        let initializes = |message: &_| matches!(message, Ok(Message::Request { method: Method::Initialize, .. }));
        if self.revision() == Some(Revision::V2025_03_26) && !messages.iter().any(initializes) {
            return Ok(());
        }
        let message = "batches exist only in revision 2025-03-26, after `initialize`; send each message alone";
        Err(Error::new(ErrorKind::InvalidRequest, message))
    }

    pub fn answered(&self, id: Option<RequestId>, outcome: Result<Payload, RpcError>) {
        self.asking.answered(id, outcome);
    }

    pub fn start(self: &Arc<Self>, id: RequestId, mut request: Request) -> Result<(Call, Reply)> {
        // State changes here, not in the call, since a client may send its next request at once.
        match request.method {
            Method::Initialize => self.agree(&request)?,
            Method::SetLogLevel => self.set_level(&request)?,
            _ => {}
        }
        let revision = self.apply_terms(&mut request.context);
        self.endpoint.receive(&mut request, revision, &id)?;
        let reply = Reply::to(id, &mut request, revision, downgrade::conclude);
        let (session, token) = (self.clone(), reply.progress_token.clone());
        let call =
            Call::new(request.context.0.sink.clone(), async move { session.serve(revision, request, token).await });
        Ok((call, reply))
    }

    fn apply_terms(&self, context: &mut Context) -> Revision {
        let Some(terms) = &*self.terms.lock() else { return Revision::V2025_11_25 };
        context.0.capabilities = Some(terms.capabilities.clone());
        context.0.client_info = terms.client_info.clone();
        context.0.log_level = Some(terms.log_level.clone());
        context.0.session = Some(crate::Session { id: terms.id, life: Some(self.life.clone()) });
        terms.revision
    }

    pub fn memento(&self) -> Option<Json> {
        let (terms, uris) = (self.terms.lock().clone()?, self.watches.lock().keys().flatten().cloned().collect());
        Json::encode(&Memento { terms, uris }).ok()
    }

    /// Goes on with a session that was another replica's. The client is told that all it watches has
    /// changed, since nobody has watched in between.
    pub async fn resume(&self, memento: &Json, mut context: Context) -> Result<()> {
        let Memento { terms, uris } = memento.decode()?;
        self.settle(terms);
        self.asking.skip_ids();
        self.apply_terms(&mut context);
        let mut missed = self.watch(None, SubscriptionFilter::lists(), &context, None).await.unwrap_or_default();
        for uri in uris {
            match self.subscribe(uri.clone(), &context).await {
                Ok(_) => missed.resource_subscriptions.get_or_insert_default().push(uri),
                Err(error) => tracing::debug!("a session has lost a subscription: {error:#}"),
            }
        }
        Change::all_in(&missed).for_each(|change| change.send_to(&self.events));
        Ok(())
    }

    fn settle(&self, terms: Terms) {
        *self.asking.as_tasks.lock() = terms.as_tasks.clone();
        *self.terms.lock() = Some(terms);
    }

    fn agree(&self, request: &Request) -> Result<()> {
        let InitializeParams { protocol_version, capabilities, .. } = request.decode()?;
        let versions = self.endpoint.versions();
        let asked = protocol_version.parse::<Revision>().ok().filter(|r| r.is_legacy() && versions.contains(*r));
        let revision =
            asked.or(versions.legacy().next()).ok_or_else(|| self.endpoint.unsupported(&protocol_version))?;
        let kinds =
            [(Method::Elicit, "/requests/elicitation/create"), (Method::Sample, "/requests/sampling/createMessage")];
        let is_declared = |path| capabilities.extra.get("tasks").and_then(|tasks| tasks.pointer(path)).is_some();
        let id = self.terms.lock().as_ref().map_or_else(new_id, |terms| terms.id);
        self.settle(Terms {
            id,
            has_tasks: false,
            as_tasks: kinds.into_iter().filter(|(_, path)| is_declared(path)).map(|(method, _)| method).collect(),
            revision,
            capabilities: Json::encode(&downgrade::client_capabilities(revision, capabilities))?,
            // A copy, so that the session does not keep the whole request's buffer alive.
            client_info: request.params.fields.get("clientInfo").and_then(|info| info.text().parse().ok()),
            log_level: LogLevel::Info,
        });
        Ok(())
    }

    fn set_level(&self, request: &Request) -> Result<()> {
        let SetLevelParams { level, .. } = request.decode()?;
        if let LogLevel::Other(name) = &level {
            let message = format!("{name:?} is not a log level; use one such as \"debug\", \"info\" or \"error\"");
            return Err(Error::new(ErrorKind::InvalidParams, message));
        }
        self.terms.lock().iter_mut().for_each(|terms| terms.log_level = level.clone());
        self.changed.notify_one();
        Ok(())
    }

    async fn serve(&self, revision: Revision, mut request: Request, progress_token: Option<Json>) -> Result<Payload> {
        let has_tasks = || self.terms.lock().as_ref().is_some_and(|terms| terms.has_tasks);
        let tasks = || ServedTasks {
            endpoint: &self.endpoint,
            revision,
            asking: &self.asking,
            events: &self.events,
            closing: &self.closing,
        };
        match request.method {
            Method::Initialize => Box::pin(self.initialize(revision, request.context)).await,
            Method::Ping | Method::SetLogLevel => Ok(Payload::default()),
            Method::Subscribe => Box::pin(self.subscribe(uri_of(&request)?, &request.context)).await,
            Method::Unsubscribe => {
                self.watches.lock().remove(&Some(uri_of(&request)?));
                self.changed.notify_one();
                Ok(Payload::default())
            }
            Method::GetTask | Method::TaskResult | Method::CancelTask | Method::ListTasks if has_tasks() => {
                Box::pin(tasks().answer(request, None)).await
            }
            Method::Discover
            | Method::Listen
            | Method::GetTask
            | Method::TaskResult
            | Method::CancelTask
            | Method::ListTasks
            | Method::UpdateTask => Err(Error::method_not_found(&request.method)),
            _ => {
                // A server that does not declare tasks ignores `task` (2025-11-25, Tasks).
                let [.., wish] =
                    ["requestState", "inputResponses", "task"].map(|key| request.params.fields.remove(key));
                if wish.is_some_and(|wish| wish.is_object()) && request.method == Method::CallTool && has_tasks() {
                    return Box::pin(tasks().answer(request, progress_token)).await;
                }
                let context = request.context.clone();
                let ask = |question| Box::pin(self.asking.ask(revision, &context, question, None));
                let outcome = rounds::complete(&**self.endpoint.handler(), request, self.endpoint.limits(), ask).await;
                outcome.map_err(|error| if has_tasks() { served_tasks::reword(error) } else { error })
            }
        }
    }

    async fn initialize(&self, revision: Revision, context: Context) -> Result<Payload> {
        let discover = Request::new(Method::Discover, Object::new(), context.clone());
        let Payload { mut fields, meta } = self.endpoint.handler().call(discover).await?;
        if let Err(error) = self.watch(None, SubscriptionFilter::lists(), &context, None).await {
            tracing::debug!("the session will not be told when lists change: {error:#}");
        }
        let mut capabilities = fields.remove("capabilities").unwrap_or(Json::EMPTY_OBJECT);
        let has_tasks = self.endpoint.tasks().is_some() && served_tasks::offer(revision, &mut capabilities, &context);
        self.terms.lock().iter_mut().for_each(|terms| terms.has_tasks = has_tasks);
        let mut result = Object::new()
            .with("protocolVersion", revision.as_str())
            .with("capabilities", capabilities)
            .with("serverInfo", meta.get(meta::SERVER_INFO).unwrap_or(self.endpoint.identity()).clone());
        if let Some(instructions) = fields.remove("instructions") {
            result.set("instructions", instructions);
        }
        Ok(result.into())
    }

    async fn subscribe(&self, uri: String, context: &Context) -> Result<Payload> {
        let filter = SubscriptionFilter::new().resource_subscriptions([&uri]);
        self.watch(Some(uri), filter, context, Some(self.endpoint.subscription(context)?)).await?;
        self.changed.notify_one();
        Ok(Payload::default())
    }

    /// Opens a subscription, and feeds it into the session's events once it is acknowledged.
    async fn watch(
        &self,
        uri: Option<String>,
        filter: SubscriptionFilter,
        context: &Context,
        place: Option<Permit>,
    ) -> Result<SubscriptionFilter> {
        let params = Payload::encode(&ListenParams::new(filter))?;
        let mut call =
            Call::start(self.endpoint.handler().clone(), Request::new(Method::Listen, params, context.fork()));
        let granted = call.acknowledged().await?;
        if let Some(uri) = uri.as_ref().filter(|_| granted.uris().is_empty()) {
            let message = format!("changes to {uri:?} cannot be watched; check the URI, or read it again when needed");
            return Err(Error::new(ErrorKind::InvalidParams, message));
        }
        let (stop, events) = (self.closing.child_token(), self.events.clone());
        self.watches.lock().insert(uri, stop.clone().drop_guard());
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            let _permit = place;
            while let Event::Notification(method, params) = call.next().await {
                events.offer_once(Message::Notification { method, params });
            }
        }));
        Ok(granted)
    }
}

fn new_id() -> u64 {
    fastrand::u64(..)
}

fn uri_of(request: &Request) -> Result<String> {
    let uri = request.params.fields.get_str("uri").map(String::from);
    uri.ok_or_else(|| {
        Error::new(ErrorKind::InvalidParams, format!("`{}` needs the string `params.uri`", request.method))
    })
}
