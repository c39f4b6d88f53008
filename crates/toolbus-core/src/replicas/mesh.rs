//! One replica on the store's bus: where the others find it, and what it hears from them.
//!
//! A replica listens on a line of its own, whose random number it keeps under its id for as long as it
//! lives. The bus loses messages only with a connection, and each connection has a new line. So a pipe
//! is whole for as long as the lines at both of its ends stand.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::pipe::{End, Pipe};
use crate::seal::{Binding, random};
use crate::store::Store;
use crate::{BoxFuture, Change, Error, ErrorKind, Result, Sealer};

const RETRY: Duration = Duration::from_millis(250);
/// The time between reading where a replica is and reaching it there, with room to spare.
const UNDERWAY: Duration = Duration::from_millis(250);
/// How many changes may wait to be announced.
const ANNOUNCEMENTS: usize = 4096;
/// The channel on which all replicas listen.
const EVERYONE: u128 = 0;

/// The first byte of a frame. After it come the sender's line, the pipe, and the content.
pub(super) mod kind {
    pub const OPEN: u8 = 1;
    pub const PART: u8 = 2;
    pub const LAST_PART: u8 = 3;
    pub const TAKEN: u8 = 4;
    pub const CLOSE: u8 = 5;
    pub const PING: u8 = 6;
    pub const CHANGE: u8 = 7;
}

type Answer = Box<dyn Fn(Pipe) -> BoxFuture<'static, ()> + Send + Sync>;
type Hear = Box<dyn Fn(Option<Change>) + Send + Sync>;

#[derive(Clone, Copy)]
pub(super) struct Presence {
    line: u128,
    /// Until then the others may still be on their way back too.
    unsure_until: Instant,
}

pub(super) struct Mesh {
    name: String,
    id: u128,
    store: Arc<dyn Store>,
    sealer: Sealer,
    binding: Binding,
    lease: Duration,
    pub presence: watch::Sender<Option<Presence>>,
    pub ends: Mutex<HashMap<u128, End>>,
    pub hear: OnceLock<Hear>,
    services: Mutex<HashMap<u32, (Answer, TaskTracker)>>,
    last_service: AtomicU32,
    has_departed: AtomicBool,
    announcements: mpsc::Sender<Change>,
    unannounced: tokio::sync::Mutex<mpsc::Receiver<Change>>,
}

/// Something in this replica that the others can reach, until this is dropped.
pub struct Service {
    mesh: Weak<Mesh>,
    number: u32,
    address: String,
    running: TaskTracker,
}

toolbus_protocol::opaque_debug!(Service);

impl Service {
    /// How the other replicas name it.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether it is answering none of them.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let answer = self.mesh.upgrade().and_then(|mesh| mesh.services.lock().remove(&self.number));
        drop(answer);
    }
}

fn lost(why: &str) -> Error {
    Error::new(ErrorKind::Unavailable, why)
}

fn fresh() -> u128 {
    u128::from_be_bytes(random())
}

impl Mesh {
    pub fn new(name: &str, store: Arc<dyn Store>, sealer: Sealer, lease: Duration) -> Arc<Self> {
        let ((announcements, unannounced), binding) =
            (mpsc::channel(ANNOUNCEMENTS), Sealer::binding_for(None, "bus 1"));
        let (name, id, unannounced) = (name.into(), fresh(), unannounced.into());
        let (presence, ends, hear, services, last_service) = Default::default();
        Arc::new(Self {
            name,
            id,
            store,
            sealer,
            binding,
            lease,
            presence,
            ends,
            hear,
            services,
            last_service,
            has_departed: false.into(),
            announcements,
            unannounced,
        })
    }

    fn channel(&self, line: u128) -> String {
        format!("{}:{line:x}", self.name)
    }

    fn key(&self, replica: u128) -> String {
        format!("{}:replica:{replica:x}", self.name)
    }

    /// Makes the first attempt, and returns the work of staying in touch.
    pub async fn join(self: Arc<Self>) -> impl Future<Output = ()> {
        let mut entered = self.enter().await;
        // Whoever was here before has had no break, unless this one starts during one.
        self.presence.send_modify(|presence| presence.iter_mut().for_each(|it| it.unsure_until = Instant::now()));
        async move {
            loop {
                if let Ok((line, frames)) = entered {
                    let error = tokio::select! {
                        error = self.listen(line, frames) => error,
                        Err(error) = self.beat(line) => error,
                        error = self.send_announcements() => error,
                    };
                    tracing::warn!("lost the connection to the other replicas: {error:#}");
                    self.presence.send_replace(None);
                    self.ends.lock().clear();
                } else {
                    sleep(RETRY).await;
                }
                entered = self.enter().await;
                if entered.is_ok() {
                    tracing::info!("connected to the other replicas again");
                    self.hear.get().inspect(|hear| hear(None));
                }
            }
        }
    }

    async fn enter(&self) -> Result<(u128, mpsc::Receiver<Vec<u8>>)> {
        let (line, key) = (fresh(), self.key(self.id));
        let frames = self.store.subscribe(vec![self.channel(line), self.channel(EVERYONE)]).await?;
        let old = self.store.get(&key).await?;
        self.store.swap(&key, old.as_deref(), Some(&line.to_be_bytes()), self.lease).await?;
        self.presence.send_replace(Some(Presence { line, unsure_until: Instant::now() + self.lease / 2 }));
        Ok((line, frames))
    }

    /// Shows that this replica lives, and ends the pipes to those that do not.
    async fn beat(&self, line: u128) -> Result<()> {
        let (key, value) = (self.key(self.id), line.to_be_bytes());
        loop {
            sleep(self.lease / 4).await;
            let found = self.store.swap(&key, Some(&value), Some(&value), self.lease).await?;
            if found.as_deref() != Some(&value) && !self.has_departed.load(Ordering::SeqCst) {
                return Err(lost("this replica's `lease` has lapsed"));
            }
            self.send(line, kind::PING, 0, &[]).await?;
            let peers: HashSet<_> = self.ends.lock().values().map(|end| end.peer).collect();
            for (replica, line) in peers {
                if self.line_of(replica).await? != Some(line) || !self.send(line, kind::PING, 0, &[]).await? {
                    self.ends.lock().retain(|_, end| end.peer != (replica, line));
                }
            }
        }
    }

    /// It goes on listening, since a request that nobody answers may have run for all that its sender knows.
    pub async fn depart(&self) {
        self.has_departed.store(true, Ordering::SeqCst);
        let Some(line) = self.presence.borrow().map(|presence| presence.line.to_be_bytes()) else { return };
        if let Ok(Ok(_)) =
            timeout(4 * UNDERWAY, self.store.swap(&self.key(self.id), Some(&line), None, Duration::ZERO)).await
        {
            sleep(UNDERWAY).await;
        }
    }

    async fn line_of(&self, replica: u128) -> Result<Option<u128>> {
        Ok(self.store.get(&self.key(replica)).await?.and_then(|line| line.try_into().ok()).map(u128::from_be_bytes))
    }

    /// Says whether anyone listens on the line.
    pub async fn send(&self, to: u128, kind: u8, pipe: u128, content: &[u8]) -> Result<bool> {
        let from = self.presence.borrow().ok_or_else(|| lost("this replica has no connection to the others"))?.line;
        let frame = [&[kind][..], &from.to_be_bytes(), &pipe.to_be_bytes(), content].concat();
        self.store.publish(&self.channel(to), self.sealer.seal_bytes(&self.binding, Duration::MAX, &frame)).await
    }

    async fn listen(self: &Arc<Self>, line: u128, mut frames: mpsc::Receiver<Vec<u8>>) -> Error {
        let mut has_warned = false;
        // Its own pings come back here, so silence means a dead connection.
        while let Ok(Some(sealed)) = timeout(self.lease, frames.recv()).await {
            let frame = self.sealer.open_bytes(&self.binding, &sealed);
            if frame.and_then(|(_, frame)| self.receive(line, &frame)).is_none()
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!("a message from another replica cannot be read; give them all the same `secret`");
            }
        }
        lost("the store's connection has ended")
    }

    fn receive(self: &Arc<Self>, line: u128, frame: &[u8]) -> Option<()> {
        let number = |bytes: &[u8]| Some(u128::from_be_bytes(*bytes.first_chunk()?));
        let (kind, from, pipe, content) = (*frame.first()?, number(&frame[1..])?, number(&frame[17..])?, &frame[33..]);
        match kind {
            kind::OPEN => {
                let (replica, service) = (number(content)?, u32::from_be_bytes(*content[16..].first_chunk()?));
                let pipe = Pipe::new(self, pipe, (replica, from));
                if let Some((answer, running)) = self.services.lock().get(&service) {
                    running.spawn(answer(pipe));
                }
            }
            kind::PART | kind::LAST_PART | kind::TAKEN | kind::CLOSE => {
                let mut ends = self.ends.lock();
                if ends.get(&pipe).is_some_and(|end| !end.receive(kind, content)) {
                    ends.remove(&pipe);
                }
            }
            kind::CHANGE if from != line => {
                let change = match content {
                    [0] => Change::Tools,
                    [1] => Change::Prompts,
                    [2] => Change::Resources,
                    _ => Change::Resource(str::from_utf8(content.get(1..)?).ok()?.into()),
                };
                self.hear.get().inspect(|hear| hear(Some(change)));
            }
            _ => {}
        }
        Some(())
    }

    pub fn announce(&self, change: &Change) {
        if self.announcements.try_send(change.clone()).is_err() {
            tracing::debug!("dropped a change that the store was too slow for");
        }
    }

    async fn send_announcements(&self) -> Error {
        let mut changes = self.unannounced.lock().await;
        loop {
            let content = match changes.recv().await.expect("the mesh holds a sender") {
                Change::Tools => vec![0],
                Change::Prompts => vec![1],
                Change::Resources => vec![2],
                Change::Resource(uri) => [&[3], uri.as_bytes()].concat(),
            };
            if let Err(error) = self.send(EVERYONE, kind::CHANGE, 0, &content).await {
                return error;
            }
        }
    }

    pub fn offer(self: &Arc<Self>, answer: Answer) -> Service {
        let (number, running) = (self.last_service.fetch_add(1, Ordering::Relaxed), TaskTracker::new());
        self.services.lock().insert(number, (answer, running.clone()));
        Service { mesh: Arc::downgrade(self), number, address: format!("{:x}-{number}", self.id), running }
    }

    pub async fn open(self: &Arc<Self>, address: &str) -> Result<Option<Pipe>> {
        let parse = |(replica, service): (&str, &str)| {
            Some((u128::from_str_radix(replica, 16).ok()?, service.parse::<u32>().ok()?))
        };
        // Both ends of a pipe to this replica would have one entry, and what is here needs none.
        let Some((replica, service)) =
            address.split_once('-').and_then(parse).filter(|(replica, _)| *replica != self.id)
        else {
            return Ok(None);
        };
        let opening = [&self.id.to_be_bytes()[..], &service.to_be_bytes()].concat();
        loop {
            if let Some(line) = self.line_of(replica).await? {
                let id = fresh();
                let pipe = Pipe::new(self, id, (replica, line));
                if self.send(line, kind::OPEN, id, &opening).await? {
                    return Ok(Some(pipe));
                }
            }
            if self.presence.borrow().is_some_and(|own| Instant::now() >= own.unsure_until) {
                return Ok(None);
            }
            self.send(EVERYONE, kind::PING, 0, &[]).await?;
            sleep(RETRY).await;
        }
    }
}
