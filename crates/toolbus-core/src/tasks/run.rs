//! One worker's time with a task: until it ends, asks, or is no longer the worker's.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use toolbus_protocol::types::{InputRequired, ProgressUpdate};
use toolbus_protocol::{Json, Method, Payload};

use super::Tasks;
use super::record::{Input, Record};
use crate::context::Role;
use crate::overload::aside;
use crate::replicas::store_failed;
use crate::seal::now;
use crate::{Backoff, Call, Context, Error, ErrorKind, Event, Handler, Request, Result};

/// The least time between two writes of progress.
const REPORTS: Duration = Duration::from_millis(250);
/// The wait before a store that has failed is tried again.
const RETRY: Duration = Duration::from_millis(250);
/// For how long a server that the task cannot reach is tried again.
const UNREACHED: Duration = Duration::from_secs(600);
/// The most characters of a status message.
const MESSAGE: usize = 2000;

/// What a worker has to say while it works: a message, and the progress that it stands for.
type Report = (String, Option<Json>);

pub(crate) struct Run {
    tasks: Tasks,
    pub id: String,
    holder: u32,
    stop: CancellationToken,
    closing: CancellationToken,
    /// The task as it was last stored, with its version.
    stored: tokio::sync::Mutex<(u64, Record)>,
    /// It is stored with each write.
    journal: Mutex<Option<Json>>,
}

/// Keeps a worker among those whose leases are renewed.
struct Listed(Tasks, (String, u32));

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.0.workers.lock().remove(&self.1);
    }
}

impl Run {
    /// Starts the worker that the record names, if it names one. `caller` is the request that has
    /// caused this, which has the credentials that the store lacks.
    pub(super) fn spawn(
        tasks: &Tasks,
        id: String,
        stored: (u64, Record),
        input: Option<Input>,
        caller: Option<Context>,
    ) {
        let endpoint = tasks.0.endpoint.get().and_then(|(handler, shutdown, _)| Some((handler.upgrade()?, shutdown)));
        let (Some(holder), Some((handler, shutdown))) = (stored.1.holder, endpoint) else { return };
        let (stop, listed) = (CancellationToken::new(), Listed(tasks.clone(), (id.clone(), holder)));
        tasks.0.workers.lock().insert(listed.1.clone(), stop.clone());
        tasks.keep_up();
        let journal = Mutex::new(stored.1.journal.clone());
        let run = Arc::new(Self {
            tasks: tasks.clone(),
            id,
            holder,
            stop: stop.clone(),
            closing: shutdown.closing.clone(),
            stored: stored.into(),
            journal,
        });
        shutdown.spawn(async move {
            let _listed = listed;
            let work = aside::movable(async move { run.work(handler, input, caller).await });
            if let Some(Err(error)) = stop.run_until_cancelled(work).await {
                tracing::debug!("a worker has left its task: {error:#}");
            }
        });
    }

    async fn work(
        self: &Arc<Self>,
        handler: Arc<dyn Handler>,
        input: Option<Input>,
        caller: Option<Context>,
    ) -> Result<()> {
        let Input { method, params, context } = match input {
            Some(input) => input,
            None => self.input().await?,
        };
        let mut context = context.into_context();
        context.0.role = Role::Worker(self.clone());
        context.0.budgets = self.tasks.0.endpoint.get().map(|(.., budgets)| budgets.clone());
        if let Some(caller) = caller {
            (context.0.snapshot.principal, context.0.headers) = (caller.principal().cloned(), caller.0.headers.clone());
        }
        let (first, mut pause) = (Request::new(method, Payload::try_from(&params)?, context), Backoff::default());
        loop {
            let (latest, reports) = watch::channel(Report::default());
            let request = self.resumed(first.clone()).await?;
            let outcome = tokio::select! {
                outcome = persist(&handler, request, &latest) => outcome,
                Err(error) = self.report(reports) => return Err(error),
            };
            let (last, caller) = (latest.borrow().1.clone(), first.context.snapshot());
            let bytes = outcome.as_ref().map_or(0, Payload::size_hint);
            let outcome = self.tasks.check_growth(caller.tenant(), bytes).await.and(outcome);
            if outcome.as_ref().is_ok_and(aside::is_heavy_payload) {
                aside::step_aside(caller.principal()).await;
            }
            if !self.conclude(outcome, last).await? {
                return Ok(());
            }
            sleep(pause.after(Duration::ZERO)).await;
        }
    }

    /// It fails unless the task is this worker's.
    async fn input(&self) -> Result<Input> {
        let read = async || {
            self.tasks.load(&self.id).await?.filter(|(_, now)| now.holder == Some(self.holder)).ok_or_else(fenced)?;
            self.tasks.replicas().store().input(&self.id).await.map_err(store_failed)?.ok_or_else(fenced)
        };
        loop {
            match read().await {
                Ok(input) => {
                    return Ok(serde_json::from_slice(&self.tasks.replicas().vault().decrypt(&self.id, input)?)?);
                }
                Err(error) => back_off(error).await?,
            }
        }
    }

    /// The request, with what the last round has left for this one.
    async fn resumed(&self, mut request: Request) -> Result<Request> {
        let (record, fields) = (&self.stored.lock().await.1, &mut request.params.fields);
        record.request_state.iter().for_each(|state| fields.set("requestState", state.as_str()));
        if record.round > 0 {
            fields.set("inputResponses", Json::encode(&record.answers)?);
        }
        Ok(request)
    }

    async fn report(&self, mut reports: watch::Receiver<Report>) -> Result<Infallible> {
        loop {
            reports.changed().await?;
            let (message, progress) = reports.borrow_and_update().clone();
            self.write(|record| {
                (record.message, record.updated) = (Some(format!("{message:.MESSAGE$}")), now());
                record.progress = progress.clone().or(record.progress.take());
            })
            .await?;
            sleep(REPORTS).await;
        }
    }

    /// Stores how a round has ended, and says whether this worker goes on with another.
    async fn conclude(&self, outcome: Result<Payload>, progress: Option<Json>) -> Result<bool> {
        let (limits, round) = (self.tasks.limits(), self.stored.lock().await.1.round);
        let asked = outcome.as_ref().ok().filter(|result| result.is_input_required()).map(|result| {
            let malformed =
                |error| Error::new(ErrorKind::Protocol, format!("the request for input is malformed: {error}"));
            if round < limits.max_rounds {
                result.decode::<InputRequired>().map_err(malformed)
            } else {
                Err(limits.too_many_rounds())
            }
        });
        let is_refused =
            round < limits.max_rounds && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidParams);
        self.write(|record| {
            record.progress = progress.clone().or(record.progress.take());
            match asked.clone() {
                Some(Ok(asked)) => record.ask(asked.input_requests.unwrap_or_default(), asked.request_state),
                Some(Err(error)) => record.end(Err(error)),
                // The handler's own state has expired, or a lost worker has used it up.
                None if is_refused && record.is_repeatable && record.request_state.is_some() => {
                    record.ask(Default::default(), None)
                }
                None => record.end(outcome.clone()),
            }
        })
        .await?;
        Ok(self.stored.lock().await.1.holder.is_some())
    }

    pub fn journal(&self) -> Option<Json> {
        self.journal.lock().clone()
    }

    /// Replaces the journal that the next write stores.
    pub fn note_journal(&self, journal: impl FnOnce() -> serde_json::Result<Json>) -> Result<()> {
        let mut slot = self.journal.lock();
        *slot = Some(journal()?);
        Ok(())
    }

    pub async fn while_idle<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        self.write(|record| record.is_idle = true).await?;
        tokio::select! {
            value = wait => self.write(|record| (record.is_idle, record.message) = (false, None)).await.map(|()| value),
            () = self.closing.cancelled() => {
                self.stop.cancel();
                std::future::pending().await
            }
        }
    }

    /// Stores the journal.
    pub async fn checkpoint(&self) -> Result<()> {
        self.write(|_| {}).await
    }

    /// Changes the task, and waits for a store that is down. It fails once the task is not this worker's.
    async fn write(&self, change: impl Fn(&mut Record)) -> Result<()> {
        let mut stored = self.stored.lock().await;
        loop {
            let mut record = Record { journal: self.journal.lock().clone(), ..stored.1.clone() };
            change(&mut record);
            let now = match self.tasks.save(&self.id, stored.0, &record).await {
                Ok(true) => {
                    *stored = (stored.0 + 1, record);
                    return Ok(());
                }
                // It may be a write of this worker's own, whose answer was lost.
                Ok(false) => self.tasks.load(&self.id).await,
                Err(error) => Err(error),
            };
            match now {
                Ok(Some((version, now))) if now.holder == Some(self.holder) => stored.0 = version,
                Ok(_) => return Err(fenced()),
                Err(error) => back_off(error).await?,
            }
        }
    }
}

fn fenced() -> Error {
    Error::new(ErrorKind::Cancelled, "the task was cancelled, or given to another worker")
}

async fn back_off(error: Error) -> Result<()> {
    if error.kind() != ErrorKind::Overloaded {
        return Err(error);
    }
    sleep(RETRY).await;
    Ok(())
}

/// Runs one round. Nobody waits on a connection, so a request that has not run is sent until it does.
async fn persist(handler: &Arc<dyn Handler>, request: Request, latest: &watch::Sender<Report>) -> Result<Payload> {
    let (began, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        let attempt = Request { context: request.context.fork(), ..request.clone() };
        // A task has its lifetime in place of a timeout.
        let (_hold, mut call) = (attempt.context.0.sink.hold(), Call::start(handler.clone(), attempt));
        let error = loop {
            match call.next().await {
                Event::Notification(Method::Progress, params) => {
                    if let Ok(update) = params.decode() {
                        latest.send_replace((describe(update), Some(params.fields.into())));
                    }
                }
                Event::Notification(..) => {}
                Event::Done(Err(error)) if error.kind() == ErrorKind::Overloaded => break error,
                Event::Done(Err(error)) if error.kind() == ErrorKind::Unavailable && began.elapsed() < UNREACHED => {
                    break error;
                }
                Event::Done(outcome) => return outcome,
            }
        };
        latest.send_replace((format!("waiting to start: {error}"), None));
        sleep(backoff.after(Duration::ZERO).max(error.retry_after().unwrap_or_default())).await;
    }
}

fn describe(ProgressUpdate { progress, total, message, .. }: ProgressUpdate) -> String {
    message.unwrap_or_else(|| total.map_or(format!("{progress} done"), |total| format!("{progress} of {total} done")))
}
