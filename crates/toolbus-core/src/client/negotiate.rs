//! Finding a server's era, and a revision that both sides speak.

use std::pin::pin;
use std::sync::Arc;

use toolbus_protocol::types::DiscoverResult;
use toolbus_protocol::{Json, Method, Object, Payload, Revision, meta};

use super::open_tasks::OpenTasks;
use super::{Line, Settings};
use crate::filters::held_timeout;
use crate::legacy::{self, Upstream};
use crate::transport::Transport;
use crate::{Context, Error, ErrorKind, Request, Result};

/// A line on which a revision is agreed.
pub(super) struct Link {
    pub line: Line,
    pub revision: Revision,
    pub server: DiscoverResult,
    pub legacy: Option<Arc<Upstream>>,
    pub tasks: OpenTasks,
    /// Whether the probe has failed in a way that says nothing about the era.
    pub is_provisional: bool,
    identity: Identity,
}

impl Link {
    pub fn is_stateless(&self) -> bool {
        self.legacy.is_none() && self.line.wire.has_streams()
    }

    pub async fn call(&self, request: Request) -> Result<Payload> {
        let may_end = matches!(request.method, Method::GetTask | Method::CancelTask);
        let task = may_end.then(|| request.params.fields.get_str("taskId").unwrap_or_default().into_owned());
        let result = self.send(request).await?;
        match task {
            Some(id) => self.tasks.update(&id, &result),
            None if !self.is_stateless() && result.is_task() => self.tasks.add(&result, self.line.inbox.limits()),
            None => {}
        }
        Ok(result)
    }

    async fn send(&self, mut request: Request) -> Result<Payload> {
        match &self.legacy {
            Some(_) if request.method == Method::Discover => return Ok(Payload::encode(&self.server)?),
            Some(session) => return Box::pin(session.call(request)).await,
            None => {}
        }
        self.identity.stamp(&mut request);
        match self.line.wire.has_streams() {
            true => self.line.request_on_stream(self.revision, request).await,
            false => Box::pin(self.line.request(self.revision, request, None)).await,
        }
    }
}

/// What every modern request says about its sender.
struct Identity {
    version: Json,
    info: Json,
    capabilities: Json,
}

impl Identity {
    fn new(settings: &Settings, revision: Revision) -> Result<Self> {
        let (info, capabilities) = (Json::encode(&settings.info)?, Json::encode(&settings.capabilities())?);
        Ok(Self { version: revision.as_str().into(), info, capabilities })
    }

    /// A relayed request declares its own caller's capabilities, since that caller will answer.
    fn stamp(&self, request: &mut Request) {
        let (fields, context) = (&mut request.params.meta, &request.context);
        fields.set(meta::PROTOCOL_VERSION, self.version.clone());
        fields.set(meta::CLIENT_INFO, self.info.clone());
        fields.set(meta::CLIENT_CAPABILITIES, context.0.capabilities.as_ref().unwrap_or(&self.capabilities).clone());
        if let Some(level) = &context.0.log_level {
            fields.set(meta::LOG_LEVEL, level.as_str());
        }
    }
}

enum Probed {
    Modern(Revision, Box<DiscoverResult>),
    /// The server names these revisions, and we allow no modern one of them.
    Offers(Vec<String>),
    /// The server does not know the probe.
    Legacy(Error),
}

pub(super) struct Negotiation<'a> {
    pub transport: &'a dyn Transport,
    pub settings: &'a Arc<Settings>,
    /// The line that is being tried. Whoever gives up on the negotiation closes it.
    pub opened: Option<Line>,
    /// The context of the opening requests. A sign-in holds its sink, and with it the timeouts.
    pub opening: Context,
}

impl Negotiation<'_> {
    pub async fn run(&mut self) -> Result<Link> {
        let (settings, mut line) = (self.settings, self.open().await?);
        let legacy = settings.versions.legacy().next();
        let Some(modern) = settings.versions.modern().next() else {
            return initialize(&line, settings, legacy).await;
        };
        if settings.prefers_session && legacy.is_some() {
            match initialize(&line, settings, legacy).await {
                Err(error) if is_refusal(&error) || has_exited(&line) => line = self.open().await?,
                link => return link,
            }
        }
        let first = line.clone();
        let mut probing = pin!(probe(&first, settings, modern));
        // A process that has not read the probe yet is not ignoring it.
        let in_time = tokio::select! {
            biased;
            probed = &mut probing => Some(probed),
            () = first.wire.started() => held_timeout(settings.probe_timeout, &self.opening.0.sink, &mut probing).await,
        };
        let probed = match in_time {
            Some(probed) => probed,
            None if legacy.is_none() => probing.await,
            // The server ignores the probe, or is still starting. It will answer one of the two.
            None => {
                let mut initializing = pin!(initialize(&first, settings, legacy));
                let probed = tokio::select! {
                    biased;
                    probed = &mut probing => probed,
                    link = &mut initializing => match link {
                        Err(error) if error.remote_code().is_some() || error.kind() == ErrorKind::UnsupportedVersion => {
                            tokio::time::timeout(settings.probe_timeout, probing).await.map_err(|_| error)?
                        }
                        link => return link,
                    },
                };
                match probed {
                    // Our `initialize` may have tied this line to the legacy era.
                    Ok(Probed::Modern(..)) => {
                        line = self.open().await?;
                        probe(&line, settings, modern).await
                    }
                    Ok(_) if !line.wire.is_closed() => return initializing.await,
                    probed => probed,
                }
            }
        };
        match probed {
            Ok(Probed::Modern(revision, server)) => {
                let (tasks, identity) = (OpenTasks::default(), Identity::new(settings, revision)?);
                Ok(Link { line, revision, server: *server, legacy: None, tasks, is_provisional: false, identity })
            }
            Ok(Probed::Offers(offered)) => {
                let shared = settings.versions.legacy().find(|revision| offered.iter().any(|name| name == revision.as_str()));
                let offer = shared.ok_or_else(|| settings.mismatch(&offered))?;
                initialize(&line, settings, Some(offer)).await
            }
            Ok(Probed::Legacy(refusal)) if legacy.is_none() => Err(refusal.with_kind(ErrorKind::UnsupportedVersion).context(format!(
                "the server offers only revisions with a handshake; this client allows {}; widen `versions` to connect",
                settings.versions
            ))),
            // Some old servers exit on a method that they do not know, with or without an answer.
            Ok(Probed::Legacy(_)) => match initialize(&line, settings, legacy).await {
                Err(_) if has_exited(&line) => initialize(&self.open().await?, settings, legacy).await,
                link => link,
            },
            Err(_) if legacy.is_some() && has_exited(&line) => initialize(&self.open().await?, settings, legacy).await,
            // Servers on the Java SDK answer the probe with a 500, and a firewall may refuse it.
            Err(error) if legacy.is_some() && self.has_reached_the_server(&error) => {
                Ok(Link { is_provisional: true, ..initialize(&line, settings, legacy).await? })
            }
            Err(error) => Err(error),
        }
    }

    /// Another request would fail alike if there was no connection, and would have the user sign in again.
    fn has_reached_the_server(&self, error: &Error) -> bool {
        let has_tried_sign_in = self.opening.0.sink.activity().released.is_some();
        match error.kind() {
            ErrorKind::Unavailable | ErrorKind::Setup => false,
            ErrorKind::Overloaded => error.remote_code().is_some(),
            ErrorKind::Unauthorized => !has_tried_sign_in,
            _ => true,
        }
    }

    async fn open(&mut self) -> Result<Line> {
        if let Some(old) = &self.opened {
            old.wire.close().await;
        }
        Ok(self.opened.insert(Line::open(self.transport, self.settings, &self.opening).await?).clone())
    }
}

fn is_refusal(error: &Error) -> bool {
    use ErrorKind::*;
    error.remote_code().is_some() || matches!(error.kind(), UnsupportedVersion | InvalidRequest | Protocol)
}

fn has_exited(line: &Line) -> bool {
    line.wire.is_closed() && !line.wire.has_streams()
}

async fn probe(line: &Line, settings: &Settings, mut revision: Revision) -> Result<Probed> {
    let mut retried = false;
    loop {
        let mut request = Request::new(Method::Discover, Object::new(), line.opening.clone());
        Identity::new(settings, revision)?.stamp(&mut request);
        let (offered, server) = match line.request_on_stream(revision, request).await {
            Ok(result) => match result.decode::<DiscoverResult>() {
                Ok(server) => (server.supported_versions.clone(), Some(server)),
                // Some old servers answer any method with an empty result.
                Err(error) => return Ok(Probed::Legacy(error.into())),
            },
            Err(error) => match (supported(&error), error.kind()) {
                (Some(offered), _) => (offered, None),
                (None, ErrorKind::HeaderMismatch | ErrorKind::MissingCapability) => return Err(error),
                (None, ErrorKind::InvalidRequest | ErrorKind::Protocol) => return Ok(Probed::Legacy(error)),
                // Refused credentials, a 5xx and a network error say nothing about the era.
                (None, _) if error.remote_code().is_none() => return Err(error),
                (None, _) => return Ok(Probed::Legacy(error)),
            },
        };
        let is_offered = |revision: &Revision| offered.iter().any(|name| name == revision.as_str());
        match (settings.versions.modern().find(is_offered), server) {
            (Some(shared), Some(server)) => return Ok(Probed::Modern(shared, Box::new(server))),
            (Some(shared), None) if !retried => (revision, retried) = (shared, true),
            _ => return Ok(Probed::Offers(offered)),
        }
    }
}

/// The revisions that a refusal lists.
fn supported(error: &Error) -> Option<Vec<String>> {
    error.data()?.to_object().ok()?.get("supported")?.decode().ok()
}

/// The revision to try after a refusal: one that it names, or else an older one. Some servers cannot read the
/// capabilities of a newer revision than theirs.
fn second_offer(settings: &Settings, first: Revision, refusal: &Error) -> Option<Revision> {
    let mut others = settings.versions.legacy().filter(|other| *other != first);
    match supported(refusal) {
        Some(offered) => others.find(|other| offered.iter().any(|name| name == other.as_str())),
        None => others.find(|other| *other < first).filter(|_| refusal.remote_code().is_some()),
    }
}

async fn initialize(line: &Line, settings: &Settings, offer: Option<Revision>) -> Result<Link> {
    let offer = offer.ok_or_else(|| settings.mismatch(&[]))?;
    let (revision, server) = match legacy::initialize(line, settings, offer).await {
        Err(error) => match (second_offer(settings, offer, &error), supported(&error)) {
            (Some(other), _) => legacy::initialize(line, settings, other).await.map_err(|_| error)?,
            (None, Some(offered)) => return Err(settings.mismatch(&offered)),
            (None, None) => return Err(error),
        },
        agreed => agreed?,
    };
    let session = Upstream::new(line.clone(), revision, server.capabilities.clone(), settings);
    Ok(Link {
        line: line.clone(),
        revision,
        server,
        legacy: Some(session),
        tasks: OpenTasks::default(),
        is_provisional: false,
        identity: Identity::new(settings, revision)?,
    })
}
