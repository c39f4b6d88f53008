//! Putting a new config in force, and noticing that there is one.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use toolbus::server::Tls;
use toolbus::{Error, ErrorKind, Result};

use crate::Config;
use crate::audit::{self, Audit};
use crate::generation::Generation;
use crate::shared::Shared;

/// How often the files are looked at. A change is read once it has stood for this long.
const POLL: Duration = Duration::from_millis(500);
/// These are part of the socket, the sessions and the connections that stay open.
const NEED_A_RESTART: [&str; 7] =
    ["listen", "store", "allow_anonymous", "versions", "limits", "allowed_hosts", "allowed_origins"];

pub(crate) struct Reloader {
    pub shared: Arc<Shared>,
    /// The rest is as it was at the start.
    fingerprints: HashMap<&'static str, [u8; 32]>,
    pub tls: Option<Tls>,
    pub host: String,
    admin: Option<String>,
    turn: Mutex<()>,
}

fn host(config: &Config) -> &str {
    config.auth.as_ref().map_or("localhost", |auth| auth.host())
}

fn admin(config: &Config) -> Option<&str> {
    config.admin.as_ref().map(|admin| &*admin.listen)
}

/// A file that was cut short can still be valid. These are the cuts that would do most harm.
fn check(old: &Config, new: &Config) -> Result<()> {
    let why = if new.is_blank && !old.is_blank {
        "the file is empty, as if it were half written"
    } else if old.tenants.is_some() && new.tenants.is_none() {
        "without `[tenants]` every caller would get every tool; keep an empty `[tenants]` to let nobody in, or restart if that is meant"
    } else if old.has_sign_in() && !new.has_sign_in() {
        "without `[auth]` anyone could call; restart if that is meant"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Setup, format!("{}: {why}", new.path.display())))
}

impl Reloader {
    pub fn new(shared: Arc<Shared>) -> Self {
        let config = &shared.generation.load_full().config;
        let (fingerprints, tls) = (config.fingerprints.clone(), config.tls.clone());
        Self {
            shared,
            fingerprints,
            tls,
            host: host(config).into(),
            admin: admin(config).map(String::from),
            turn: Mutex::default(),
        }
    }

    /// Counts and logs the outcome too.
    pub fn reload(&self, config: Result<Config>) -> Result<()> {
        let outcome = config.and_then(|config| self.swap(config));
        self.shared.metrics.note_reload(outcome.is_ok());
        *self.shared.last_reload.lock() = Some((audit::now(), outcome.as_ref().err().map(Error::to_string)));
        match &outcome {
            Ok(()) => tracing::info!("the config is reloaded"),
            Err(error) => error.to_string().lines().for_each(|fault| tracing::error!("the old config stays: {fault}")),
        }
        outcome
    }

    fn swap(&self, mut config: Config) -> Result<()> {
        let (_turn, shared) = (self.turn.lock(), &self.shared);
        let previous = shared.generation.load_full();
        check(&previous.config, &config)?;
        // Nothing after this can fail.
        let audit = match (&config.audit, &previous.audit) {
            (Some(settings), Some(audit)) => audit.reopen(settings).map(|()| Some(audit.clone()))?,
            (Some(settings), None) => Some(Audit::open(settings, shared.metrics.audit_dropped.clone())?),
            (None, _) => None,
        };
        // The issuer's keys stay known.
        if config.fingerprints.get("auth") == previous.config.fingerprints.get("auth") {
            config.auth = previous.config.auth.clone();
        }
        shared.tasks.replicas().set_secret(config.secret.as_ref());
        self.tls.iter().zip(&config.tls).for_each(|(serving, new)| serving.replace(new));

        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let stuck = NEED_A_RESTART.into_iter().filter(|key| config.fingerprints.get(key) != self.fingerprints.get(key));
        let stuck = stuck.filter(|key| *key != "allow_anonymous" || !config.has_sign_in());
        let stuck = stuck.chain((self.tls.is_some() != config.tls.is_some()).then_some("tls"));
        let stuck = stuck.chain((self.admin.as_deref() != admin(&config)).then_some("admin.listen"));
        let is_guarded = |name: &str| name != self.host && name != "localhost" && name.parse::<IpAddr>().is_err();
        for key in stuck.chain(is_guarded(host(&config)).then_some("auth.resource")) {
            tracing::warn!("the change of `{key}` takes effect at the next start");
        }
        self.enforce(config.into(), audit, &previous);
        shared.reloaded.send_replace(());
        Ok(())
    }

    /// Puts into force what a registry has said since, under the same config.
    pub fn rebuild(&self) {
        let _turn = self.turn.lock();
        let previous = self.shared.generation.load_full();
        self.enforce(previous.config.clone(), previous.audit.clone(), &previous);
    }

    fn enforce(&self, config: Arc<Config>, audit: Option<Arc<Audit>>, previous: &Generation) {
        let (shared, found) = (&self.shared, self.shared.found.borrow().clone());
        shared.generation.store(Arc::new(Generation::new(config, &found, audit, &shared.fleet, Some(previous))));
        shared.fleet.changed.send_replace(());
    }

    /// Reloads whenever the config's files have changed, or `asked` completes.
    pub async fn watch(self: Arc<Self>, mut asked: impl AsyncFnMut()) {
        let (path, mut read) = {
            let config = &self.shared.generation.load().config;
            (config.path.clone(), config.stamps.clone())
        };
        let mut seen = read.clone();
        loop {
            let is_asked = tokio::time::timeout(POLL, asked()).await.is_ok();
            let (reloader, path) = (self.clone(), path.clone());
            // A network disk may hang, and a large config takes a while.
            let look = move || {
                reloader.shared.generation.load().audit.iter().for_each(|audit| audit.follow_rotation());
                let now = read.renewed();
                if !is_asked && (now == read || now != seen) {
                    return (read, now);
                }
                let (config, read) = Config::load_stamped(&path);
                // Otherwise a file was being written meanwhile, and the next looks find it.
                if read == read.renewed() {
                    let _ = reloader.reload(config);
                }
                (read.clone(), read)
            };
            let Ok(stamps) = tokio::task::spawn_blocking(look).await else { return };
            (read, seen) = stamps;
        }
    }
}
