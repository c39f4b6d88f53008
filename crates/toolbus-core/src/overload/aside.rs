//! Keeping heavy work off the threads that serve everyone.
//!
//! A request runs on the runtime's own threads until it meets work that may take more than a moment. It then
//! steps aside: from there on it is polled on Tokio's blocking threads, in turns. There are as many turns as
//! cores. One tenant can have half of them, and one caller half of their tenant's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::{Arc, LazyLock, Weak};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use toolbus_protocol::{Json, Payload};
use tracing::Instrument;
use tracing::instrument::WithSubscriber;

use super::account::Account;
use crate::call::poll_catching;
use crate::{BoxFuture, Error, ErrorKind, Principal, Result, Snapshot};

/// JSON is heavy from this size on.
const HEAVY_BYTES: usize = 1 << 20;
/// So is less that has this many quotes, commas and escapes.
const HEAVY_MARKS: usize = 4096;

/// Where the future that this thread polls is.
enum Place {
    /// Nothing could move it.
    Fixed,
    Serving,
    /// It has asked to be moved, for this caller.
    Leaving(Option<Principal>),
    Aside,
}

thread_local! {
    static PLACE: RefCell<Place> = const { RefCell::new(Place::Fixed) };
}

/// Whether reading this JSON once would hold up a serving thread.
pub fn is_heavy(json: &[u8]) -> bool {
    let has_many_marks = || memchr::memchr3_iter(b'"', b',', b'\\', json).nth(HEAVY_MARKS).is_some();
    json.len() > 2 * HEAVY_MARKS && (json.len() > HEAVY_BYTES || has_many_marks())
}

/// [`is_heavy`] for a value that has been parsed. Little is done with a long string that has no escapes.
pub fn is_heavy_value(value: &Json) -> bool {
    value.text().len() > HEAVY_BYTES || value.outside_long_string().iter().any(|part| is_heavy(part.as_bytes()))
}

pub(crate) fn is_heavy_payload(payload: &Payload) -> bool {
    payload.fields.iter().any(|(_, value)| is_heavy_value(value))
}

pub(super) fn is_serving() -> bool {
    PLACE.with_borrow(|place| matches!(place, Place::Serving | Place::Leaving(_)))
}

/// Moves the rest of the running [`Call`](crate::Call) off the serving threads. Outside one it does nothing.
pub async fn step_aside(caller: Option<&Principal>) {
    poll_fn(|cx| {
        if !is_serving() {
            return Poll::Ready(());
        }
        PLACE.set(Place::Leaving(caller.cloned()));
        // A set of futures around this one polls only those that were woken.
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// Runs one piece of heavy work in the caller's turn.
pub async fn run<T: Send + 'static>(
    caller: Option<&Principal>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if PLACE.with_borrow(|place| matches!(place, Place::Aside)) {
        return Ok(work());
    }
    // A task of its own, since a future that is not polled could sit on a turn that it was given.
    let caller = caller.cloned();
    let working = async move { in_turn(caller.as_ref(), work).await };
    AbortOnDropHandle::new(tokio::spawn(working)).await.map_err(lost)?
}

/// [`run`] if the work is a pass over `json` and that [is heavy](is_heavy). Otherwise it is done at once.
pub async fn read<T: Send + 'static>(
    caller: Option<&Principal>,
    json: &[u8],
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if is_heavy(json) { Box::pin(run(caller, work)).await } else { Ok(work()) }
}

fn lost(_: tokio::task::JoinError) -> Error {
    Error::new(ErrorKind::Internal, "the server has failed or is stopping; its log has the details")
}

async fn in_turn<T: Send + 'static>(
    caller: Option<&Principal>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let turn = turn(caller).await;
    let working = move || {
        let (_turn, _restore) = (turn, Restore(PLACE.replace(Place::Aside)));
        work()
    };
    tokio::task::spawn_blocking(working).await.map_err(lost)
}

struct Restore(Place);

impl Drop for Restore {
    fn drop(&mut self) {
        PLACE.set(std::mem::replace(&mut self.0, Place::Fixed));
    }
}

/// Each account queues for its own permit before it queues for that of the next wider one. So however much one
/// caller asks for, others find only a few of theirs ahead.
async fn turn(caller: Option<&Principal>) -> Vec<OwnedSemaphorePermit> {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    static QUEUES: LazyLock<Mutex<HashMap<Account, Weak<Semaphore>>>> = LazyLock::new(Mutex::default);
    let queue = |(level, account): (u32, Account)| {
        let mut all = QUEUES.lock();
        all.get(&account).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::new(Semaphore::new((CORES.max(2) >> level).max(1)));
            all.retain(|_, queue| queue.strong_count() > 0);
            all.insert(account, Arc::downgrade(&new));
            new
        })
    };
    let (queues, mut permits) = (Vec::from_iter((0..).zip(Account::all_of(caller)).map(queue)), Vec::new());
    for queue in queues.into_iter().rev() {
        permits.extend(queue.acquire_owned().await);
    }
    permits
}

/// Lets work that runs outside a [`Call`](crate::Call), as in a task of its own, [`step_aside`].
pub async fn movable<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let mut work: BoxFuture<'static, _> = Box::pin(work);
    poll_fn(|cx| poll_movable(&mut work, cx)).await
}

/// Polls a future that may [`step_aside`], and puts in its place one that waits for it if it does.
pub(crate) fn poll_movable<T: Send + 'static>(
    future: &mut BoxFuture<'static, Result<T>>,
    cx: &mut Context<'_>,
) -> Poll<Result<T>> {
    if PLACE.with_borrow(|place| matches!(place, Place::Aside)) {
        return poll_catching(future.as_mut(), cx);
    }
    let outer = PLACE.replace(Place::Serving);
    let outcome = poll_catching(future.as_mut(), cx);
    if let (Place::Leaving(caller), Poll::Pending) = (PLACE.replace(outer), &outcome) {
        let rest = Snapshot::current().scope(std::mem::replace(future, Box::pin(std::future::pending())));
        let driving = tokio::spawn(drive(Box::pin(rest.in_current_span().with_current_subscriber()), caller));
        let driving = AbortOnDropHandle::new(driving);
        *future = Box::pin(async { driving.await.map_err(lost)? });
        return future.as_mut().poll(cx);
    }
    outcome
}

struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// It holds a turn only while the future is being polled.
async fn drive<T: Send + 'static>(mut future: BoxFuture<'static, Result<T>>, caller: Option<Principal>) -> Result<T> {
    let wakeup = Arc::new(Wakeup(Notify::new()));
    loop {
        let waker = Waker::from(wakeup.clone());
        let poll = move || match poll_catching(future.as_mut(), &mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => Ok(outcome),
            Poll::Pending => Err(future),
        };
        future = match in_turn(caller.as_ref(), poll).await? {
            Ok(outcome) => return outcome,
            Err(unfinished) => unfinished,
        };
        wakeup.0.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::overload::steps;
    use crate::{Call, Event, Sink};

    async fn thread_after(spent: usize) -> std::thread::ThreadId {
        let (sender, receiver) = mpsc::channel();
        let work = async move {
            let thread = steps::metered(None, usize::MAX, || (steps::spend(spent), std::thread::current().id()).1);
            sender.send(thread.await.unwrap()).unwrap();
            Ok(Payload::default())
        };
        assert!(matches!(Call::new(Sink::default(), work).next().await, Event::Done(Ok(_))));
        receiver.recv().unwrap()
    }

    #[tokio::test]
    async fn only_heavy_work_leaves_the_serving_thread() {
        assert_eq!(thread_after(1000).await, std::thread::current().id());
        assert_ne!(thread_after(1_000_000).await, std::thread::current().id());
    }

    #[tokio::test]
    async fn a_tenant_whose_work_never_ends_leaves_a_turn_for_another() {
        let (release, released) = mpsc::channel::<()>();
        let (released, mut hogs) = (Arc::new(Mutex::new(released)), tokio::task::JoinSet::new());
        for caller in 0..1000 {
            let (caller, released) = (Principal::new(&caller.to_string()).in_tenant("noisy"), released.clone());
            hogs.spawn(async move { run(Some(&caller), move || released.lock().recv().is_err()).await });
        }
        tokio::task::yield_now().await;
        assert_eq!(run(Some(&Principal::new("ann").in_tenant("quiet")), || 7).await.unwrap(), 7);
        assert!(hogs.try_join_next().is_none());
        drop(release);
    }
}
