//! A session with a legacy server, behind the modern interface.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use toolbus_protocol::types::{
    ClientCapabilities, InputRequest, InputRequired, ListenParams, LogLevel, ServerCapabilities, TaskSupport,
};
use toolbus_protocol::{Json, Method, Object, Payload, Revision, RpcError, legacy};

use super::parking::Parking;
use super::remote_tasks::{Form, RemoteTasks};
use crate::client::{Line, Settings, granted};
use crate::{Context, Error, ErrorKind, Request, Result, Timeout};

pub(crate) struct Upstream {
    line: Line,
    revision: Revision,
    offers: ServerCapabilities,
    /// What stands for the capabilities of a request that is the client's own.
    declared: ClientCapabilities,
    timeout: Timeout,
    /// The level that the session was last set to. It is only ever lowered.
    log_level: tokio::sync::Mutex<Option<LogLevel>>,
    /// How many subscriptions watch each URI.
    watchers: Mutex<HashMap<String, usize>>,
    /// Keeps a subscribe and an unsubscribe for one URI from overtaking each other.
    watching: tokio::sync::Mutex<()>,
    parking: Option<Parking>,
    tasks: RemoteTasks,
    /// How long a caller waits for a tool that runs only as a task.
    task_ttl: Duration,
}

impl Upstream {
    pub fn new(line: Line, revision: Revision, offers: ServerCapabilities, settings: &Settings) -> Arc<Self> {
        Arc::new(Self {
            tasks: RemoteTasks::new(line.clone(), revision, &settings.limits),
            task_ttl: settings.limits.task_ttl,
            line,
            revision,
            offers,
            declared: settings.capabilities(),
            timeout: settings.timeout,
            log_level: Default::default(),
            watchers: Mutex::default(),
            watching: Default::default(),
            parking: settings.relay.then(|| Parking::new(&settings.limits)),
        })
    }

    pub fn has_parked_calls(&self) -> bool {
        self.parking.as_ref().is_some_and(Parking::is_occupied)
    }

    pub async fn call(self: &Arc<Self>, mut request: Request) -> Result<Payload> {
        if request.method == Method::Listen {
            return self.listen(request).await;
        }
        if request.method.is_about_task() && self.offers.has_tasks() {
            return self.tasks.call(request).await;
        }
        if request.method.target_key().is_none() {
            return self.line.request(self.revision, request, None).await.map_err(upgrade);
        }
        let (state, answers) = (request.take_state()?, request.take_responses()?);
        let (context, form) = (request.context.clone(), self.form(&request));
        let outcome = async {
            match (&self.parking, state) {
                (Some(parking), Some(token)) => parking.resume(&request, &token, &answers).await,
                (parking, _) => {
                    refuse_unvisited(&answers)?;
                    self.lower_log_level(&context).await;
                    match parking {
                        Some(parking) => parking.start(&self.line, self.revision, form, request).await,
                        None => form.send(&self.line, self.revision, request, None).await,
                    }
                }
            }
        };
        let outcome = match form {
            Form::Awaited => context.0.sink.as_long_as_a_task(self.task_ttl, outcome).await,
            _ => outcome.await,
        };
        let able = || if context.0.capabilities.is_some() { context.capabilities() } else { self.declared.clone() };
        outcome.or_else(|error| pages_to_visit(&error, &able()).unwrap_or_else(|| Err(upgrade(error))))
    }

    fn form(&self, request: &Request) -> Form {
        // A client's own requests declare what the client does, and it follows tasks.
        let follows =
            || request.context.takes_tasks() || (self.parking.is_none() && request.context.0.capabilities.is_none());
        match request.task_support.as_ref().filter(|support| support.allows_tasks() && self.offers.has_tasks()) {
            Some(_) if follows() => Form::Task,
            Some(TaskSupport::Required) => Form::Awaited,
            _ => Form::Plain,
        }
    }

    /// A request of the adapter's own.
    async fn tell(&self, method: Method, key: &'static str, value: &str) -> Result<()> {
        let request = Request::new(method, Object::new().with(key, value), Context::default());
        let sink = request.context.0.sink.clone();
        self.timeout.run(&sink, self.line.request(self.revision, request, None)).await.map(drop)
    }

    async fn lower_log_level(&self, context: &Context) {
        let Some(wanted) = context.0.log_level.as_ref().filter(|_| self.offers.logging.is_some()) else { return };
        let mut level = self.log_level.lock().await;
        if level.as_ref().is_none_or(|level| !level.admits(wanted)) {
            *level = Some(wanted.clone());
            if let Err(error) = self.tell(Method::SetLogLevel, "level", wanted.as_str()).await {
                tracing::debug!("the server did not accept a log level: {error:#}");
            }
        }
    }

    async fn listen(self: &Arc<Self>, request: Request) -> Result<Payload> {
        let mut filter = granted(request.decode::<ListenParams>()?.notifications, &self.offers);
        let mut watch = Watch { upstream: self.clone(), uris: Vec::new() };
        for uri in filter.resource_subscriptions.take().unwrap_or_default() {
            let _turn = self.watching.lock().await;
            let first = *self.watchers.lock().entry(uri.clone()).and_modify(|count| *count += 1).or_insert(1) == 1;
            watch.uris.push(uri.clone());
            match if first { self.tell(Method::Subscribe, "uri", &uri).await } else { Ok(()) } {
                Ok(()) => filter.resource_subscriptions.get_or_insert_default().push(uri),
                Err(error) if error.remote_code().is_none() => return Err(error),
                Err(error) => {
                    tracing::debug!(uri, "the server refused a subscription: {error:#}");
                    watch.uris.pop();
                    self.watchers.lock().remove(&uri);
                }
            }
        }
        tokio::select! {
            never = self.line.inbox.changes.listen(&filter, request.context.sink())? => match never {},
            error = self.line.wire.closed() => Err(error),
        }
    }
}

/// Unsubscribes from the URIs that nobody else watches.
struct Watch {
    upstream: Arc<Upstream>,
    uris: Vec<String>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let (upstream, uris) = (self.upstream.clone(), std::mem::take(&mut self.uris));
        if uris.is_empty() {
            return;
        }
        crate::transport::spawn_if_running(async move {
            for uri in uris {
                let _turn = upstream.watching.lock().await;
                let left = *upstream.watchers.lock().entry(uri.clone()).and_modify(|count| *count -= 1).or_default();
                if left == 0 {
                    upstream.watchers.lock().remove(&uri);
                    let _ = upstream.tell(Method::Unsubscribe, "uri", &uri).await;
                }
            }
        });
    }
}

pub(super) fn upgrade(error: Error) -> Error {
    match error.remote_code() {
        // They were free for a server's own use then, and do not say that the call has not run.
        Some(RpcError::UNSUPPORTED_VERSION..=RpcError::HEADER_MISMATCH) => {
            Error::from_rpc(RpcError { code: RpcError::INTERNAL_ERROR, ..error.to_rpc() })
        }
        Some(legacy::URL_ELICITATION_REQUIRED) => error.with_kind(ErrorKind::Failed),
        _ => error,
    }
}

/// In 2025-11-25, a server may refuse a call until the user has visited some pages, and expects
/// the call again after that. That is `input_required` without a state.
fn pages_to_visit(error: &Error, able: &ClientCapabilities) -> Option<Result<Payload>> {
    let data = error.data().filter(|_| error.remote_code() == Some(legacy::URL_ELICITATION_REQUIRED))?;
    let pages = data.to_object().ok()?.get("elicitations")?.to_array().ok()?;
    let pages: Vec<_> = pages.into_iter().map(|page| InputRequest::new(Method::Elicit).params(page)).collect();
    let needed = pages.first()?.needs()?;
    if !able.covers(&needed) {
        return Some(Err(Error::missing_capability(&needed).context(error.to_string())));
    }
    let keyed = pages.into_iter().enumerate().map(|(index, page)| (format!("page-{index}"), page));
    Some(
        InputRequired::new()
            .input_requests(keyed.collect::<std::collections::BTreeMap<_, _>>())
            .try_into()
            .map_err(Error::from),
    )
}

fn refuse_unvisited(answers: &Object) -> Result<()> {
    let accepted = |answer: &Json| answer.to_object().is_ok_and(|a| a.get_str("action").as_deref() == Some("accept"));
    match answers.iter().all(|(key, answer)| !key.starts_with("page-") || accepted(answer)) {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Declined, "the user chose not to visit the page that the server requires")),
    }
}
