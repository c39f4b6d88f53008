//! The server that a command talks to.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toolbus::auth::{FileStore, OAuth};
use toolbus::client::{Client, ClientBuilder, Traffic};
use toolbus::server::termination;
use toolbus::transport::{Http, Process};
use toolbus::{Error, ErrorKind, Result, Timeout, Versions};
use toolbus_gateway::{Config, Gateway};

use super::progress::Progress;
use crate::misuse;
use crate::terminal::{DIM, say_styled, warn};

#[derive(clap::Args)]
pub(crate) struct Target {
    #[arg(hide = true, value_hint = clap::ValueHint::FilePath)]
    words: Vec<String>,
    #[arg(last = true, hide = true)]
    command: Vec<OsString>,
    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
    /// Show the negotiation, each message, and the server's stderr
    #[arg(short, long)]
    pub verbose: bool,
    /// How long to wait for an answer or for progress
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration, help_heading = "Connection")]
    timeout: Duration,
    /// Speak only this revision, or a range such as "..2025-11-25"
    #[arg(long, value_name = "REVISION", help_heading = "Connection")]
    versions: Option<Versions>,
    /// For a URL: send this header; may be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", help_heading = "Connection")]
    header: Vec<String>,
    /// For a URL: a PEM file of certificates to trust besides the system's
    #[arg(long, value_name = "FILE", help_heading = "Connection")]
    ca: Option<PathBuf>,
    /// For a config: call as this tenant [default: all tools are granted]
    #[arg(long, value_name = "NAME", help_heading = "Connection")]
    tenant: Option<String>,
}

pub(crate) enum Place<'a> {
    Url(&'a str),
    File(&'a Path),
    Command(&'a OsString, &'a [OsString]),
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero());
    Ok(duration.ok_or("write it with a unit, such as 30s or 5m")?.min(Duration::from_secs(365 * 86_400)))
}

fn token() -> Option<String> {
    std::env::var("TOOLBUS_TOKEN").ok().filter(|token| !token.trim().is_empty())
}

/// A server's process has a group of its own, so Ctrl-C does not reach it. This ends the work, and the
/// caller then stops the server.
pub(crate) async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let signal = termination()?;
    tokio::select! {
        outcome = work => outcome,
        () = signal => Err(Error::new(ErrorKind::Cancelled, "interrupted")),
    }
}

impl Target {
    /// The server, and the other words of the command line. `usage` is an example of those.
    pub fn split(&self, usage: &str) -> Result<(Place<'_>, &[String])> {
        let advice =
            format!("write `toolbus {}`, or put the server's command after `--`", usage.replace("TARGET", "URL"));
        let (place, rest) = match (self.command.split_first(), self.words.split_first()) {
            (Some((program, args)), _) => (Place::Command(program, args), &self.words[..]),
            (None, None) => return Err(misuse(format!("no server is named; {advice}"))),
            (None, Some((word, rest))) if word.contains("://") => (Place::Url(word), rest),
            (None, Some((word, rest))) if Path::new(word).is_file() => (Place::File(word.as_ref()), rest),
            (None, Some((word, _)))
                if word.contains([':', '/']) && !word.starts_with(['.', '/', '~']) && !word.ends_with("json") =>
            {
                return Err(misuse(format!(
                    "{word:?} is not a file; if it is a URL, start it with http:// or https://"
                )));
            }
            (None, Some((word, _))) => return Err(misuse(format!("{word:?} is neither a URL nor a file; {advice}"))),
        };
        match &place {
            Place::Command(program, []) if program.to_string_lossy().contains(' ') && !Path::new(program).exists() => {
                Err(misuse(format!("there is no program {program:?}; if that is a whole command, remove the quotes")))
            }
            Place::File(_) | Place::Command(..) if !self.header.is_empty() || self.ca.is_some() => {
                Err(misuse("--header and --ca go with a URL; leave them out"))
            }
            Place::Url(_) | Place::Command(..) if self.tenant.is_some() => {
                Err(misuse("--tenant goes with a config file; for a URL, set TOOLBUS_TOKEN to the tenant's key"))
            }
            _ => Ok((place, rest)),
        }
    }

    pub fn builder(&self) -> ClientBuilder {
        let builder = Client::builder("toolbus", env!("CARGO_PKG_VERSION")).connect_timeout(self.timeout);
        // A person can interrupt a call that goes on making progress.
        let builder = builder.timeout(Timeout::new(self.timeout).max(Duration::from_secs(365 * 86_400)));
        let builder = self.versions.into_iter().fold(builder, ClientBuilder::versions);
        if self.verbose { builder.tap(Self::show) } else { builder }
    }

    pub fn show(kind: Traffic, bytes: &[u8]) {
        let mark = match kind {
            Traffic::Sent => ">",
            Traffic::Received => "<",
            _ => return,
        };
        say_styled(DIM, &format!("{mark} {}", String::from_utf8_lossy(bytes).trim()), "\n");
    }

    fn has_credentials(&self) -> bool {
        self.header
            .iter()
            .filter_map(|it| it.split_once(':'))
            .any(|it| it.0.trim().eq_ignore_ascii_case("authorization"))
    }

    /// Adds what to do about a failure, in the terms of this command.
    fn advise(&self, place: &Place<'_>, error: Error) -> Error {
        let advice = match (error.kind(), place) {
            (ErrorKind::Unauthorized, Place::Url(_)) if self.has_credentials() => {
                "the server refused the Authorization header; check it"
            }
            (ErrorKind::Unauthorized, Place::Url(_)) if token().is_some() => {
                "the server refused the token in TOOLBUS_TOKEN; check it, or unset it to use `toolbus login`"
            }
            (ErrorKind::Unauthorized, Place::Url(_)) => {
                "if you have a key, set TOOLBUS_TOKEN to it; if you have an account, run `toolbus login` with this URL"
            }
            (ErrorKind::Timeout, Place::Url(_) | Place::Command(..)) => "to wait longer, raise --timeout",
            (ErrorKind::MissingCapability, _) => {
                "this command has no model for sampling, and no roots; use a client that has them"
            }
            _ => return error,
        };
        error.context(advice)
    }

    fn http(&self, url: &str) -> Result<Http> {
        let ca = self.ca.as_deref().map(crate::read_file).transpose()?;
        let mut http = ca.iter().fold(Http::new(url), |http, pem| http.extra_ca(pem.clone()));
        for header in &self.header {
            let (name, value) = header.split_once(':').ok_or_else(|| misuse("write --header as 'Name: value'"))?;

            http = http.header(name.trim(), value.trim());
        }
        let http = match (token(), FileStore::for_user()) {
            _ if self.has_credentials() => http,
            (Some(token), _) => http.header("authorization", &format!("Bearer {}", token.trim())),
            (_, Ok(store)) => http.auth(ca.into_iter().fold(OAuth::saved(store), OAuth::extra_ca)),
            _ => http,
        };
        http.check().map(|()| http).map_err(|error| misuse(format!("{error:#}")))
    }

    /// Connects to a URL or a command.
    pub async fn connect(&self, place: &Place<'_>, builder: ClientBuilder) -> Result<Client> {
        let connected = match place {
            Place::Url(url) => builder.connect(self.http(url)?).await,
            // It gets this environment, as it would in the shell.
            Place::Command(program, args) => {
                let own = std::env::vars_os().filter(|(name, _)| !name.to_string_lossy().starts_with("TOOLBUS_"));
                builder
                    .connect(own.fold(Process::new(program).args(*args), |it, (name, value)| it.env(name, value)))
                    .await
            }
            Place::File(_) => Err(misuse("a config has several servers; name one by its URL or its command")),
        };
        connected.map_err(|error| self.advise(place, error))
    }

    pub fn load(path: &Path) -> Result<Config> {
        let mut start = [0; 4];
        match std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).map(|()| &start) {
            Ok([b'#', b'!', b'/' | b' ', _] | b"\x7fELF" | [b'M', b'Z', ..] | [0xcf, 0xfa, 0xed, 0xfe]) => {
                Err(misuse(format!("{0} is a program, not a config; put it last, as in `-- {0}`", path.display())))
            }
            _ => Config::load(path),
        }
    }

    /// Connects, runs `work`, and closes. `name` is the one tool or prompt that the work needs, if any.
    pub async fn run(
        &self,
        place: &Place<'_>,
        builder: ClientBuilder,
        name: Option<&str>,
        work: impl AsyncFnOnce(&Client) -> Result<()>,
    ) -> Result<()> {
        let (mut gateway, mut connected, mut owners) = (None, None, Vec::new());
        let outcome = interruptible(async {
            let waiting = Progress::start("connecting");
            let client = connected.insert(match place {
                Place::File(path) => {
                    let config = Self::load(path)?;
                    config.warnings().iter().for_each(|warning| warn(warning));
                    owners.extend(name.into_iter().flat_map(|name| config.owners_of(name)).map(String::from));
                    let (started, transport) = Gateway::start_for_one(config, self.tenant.as_deref(), name).await?;
                    gateway.insert(started).started().await;
                    builder.connect(transport).await?
                }
                _ => self.connect(place, builder).await?,
            });
            drop(waiting);
            if self.verbose {
                say_styled(DIM, &format!("* agreed on revision {}", client.revision()), "\n");
            }
            work(client).await.map_err(|error| self.advise(place, error))
        })
        .await;
        if let Some(client) = connected {
            client.close().await;
        }
        let Some(gateway) = gateway else { return outcome };
        let all = gateway.upstreams();
        gateway.stop().await;
        let owner = all.iter().find(|status| !status.is_up() && owners.iter().any(|name| name == status.name()));
        match (outcome, owner) {
            // What is missing may be that upstream's.
            (Err(error), Some(status))
                if matches!(error.kind(), ErrorKind::InvalidParams | ErrorKind::ResourceNotFound) =>
            {
                Err(Error::new(ErrorKind::Unavailable, format!("{error:#}\nupstream `{}` is {status}", status.name())))
            }
            (Ok(()), _) if !all.is_empty() && all.iter().all(|status| !status.is_up()) => {
                Err(Error::new(ErrorKind::Unavailable, "no upstream is up; the warnings say why"))
            }
            (outcome, _) => outcome,
        }
    }
}
