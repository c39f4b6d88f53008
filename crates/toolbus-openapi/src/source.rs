//! Loading a document and the files that it refers to, and noticing when they change.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH, LOCATION, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use toolbus_core::{BoxFuture, Context, Error, ErrorKind, Result};
use toolbus_http::{Fetched, Http};
use url::{Position, Url};

use crate::document::{self, Document, File};
use crate::operation::Carrier;
use crate::request::{Parts, put};
use crate::text::one_line;
use crate::{Api, OpenApi, convert};

/// Of a document with all its files.
const MAX_BYTES: usize = 128 << 20;
const MAX_FILES: usize = 2000;
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(500);
/// The first wait after a URL has failed. It doubles up to the interval of refreshes.
const FIRST_RETRY: Duration = Duration::from_secs(1);

pub(crate) enum Location {
    File(PathBuf),
    Url(String),
    Bytes(Bytes),
}

type Stamp = Option<(u64, Option<SystemTime>)>;

/// What the last load saw.
#[derive(Default)]
pub(crate) struct State(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    stamps: Vec<(PathBuf, Stamp)>,
    /// Only of a document that is one file.
    etag: Option<HeaderValue>,
    api: Option<([u8; 32], Api)>,
    failures: u32,
}

async fn stamp(path: &Path) -> Stamp {
    tokio::fs::metadata(path).await.ok().map(|found| (found.len(), found.modified().ok()))
}

fn too_large() -> String {
    format!("it is larger than {} MiB", MAX_BYTES >> 20)
}

/// One load.
struct Loader<'a> {
    api: &'a OpenApi,
    root: Url,
    http: Option<Http>,
    /// Once the server has refused a request without credentials: what it asked for, in lower case.
    challenge: Option<String>,
    room: usize,
    stamps: Vec<(PathBuf, Stamp)>,
    etag: Option<HeaderValue>,
}

impl OpenApi {
    /// Reads the document, and makes tools of its operations. If it has not changed, this returns the same [`Api`].
    pub async fn load(&self) -> Result<Api> {
        if let Some(fault) = &self.settings.fault {
            return Err(Error::new(ErrorKind::Setup, fault));
        }
        let loaded = self.try_load().await;
        let mut seen = self.state.0.lock();
        seen.failures = if loaded.is_ok() { 0 } else { seen.failures.saturating_add(1) };
        loaded.map_err(|why| {
            // The path or the query of a URL may hold a secret.
            let (kind, name) = match &self.location {
                Location::File(path) => (ErrorKind::Setup, format!(" {}", path.display())),
                Location::Url(url) => {
                    let origin = Url::parse(url).map(|url| format!(" from {}", url.origin().ascii_serialization()));
                    (ErrorKind::Unavailable, origin.unwrap_or_default())
                }
                Location::Bytes(_) => (ErrorKind::Setup, String::new()),
            };
            Error::new(kind, format!("cannot use the OpenAPI document{name}: {why}"))
        })
    }

    /// Boxed, so that it is compiled here and not in each crate that loads a document.
    fn try_load(&self) -> BoxFuture<'_, Result<Api, String>> {
        Box::pin(async move {
            let root = match &self.location {
                Location::Url(url) => Url::parse(url).map_err(|error| format!("its URL is malformed ({error})"))?,
                Location::File(path) => {
                    let whole = std::path::absolute(path).ok().and_then(|path| Url::from_file_path(path).ok());
                    // Parsing the URL's text resolves `..`, as it does in references.
                    whole.and_then(|url| url.as_str().parse().ok()).ok_or("that is not a file's path")?
                }
                Location::Bytes(_) => Url::parse("file:///").map_err(|error| error.to_string())?,
            };
            let (etag, last) = {
                let seen = self.state.0.lock();
                (seen.etag.clone(), seen.api.clone())
            };
            let mut loader =
                Loader { api: self, root, http: None, challenge: None, room: MAX_BYTES, stamps: Vec::new(), etag };
            let files = loader.files().await;
            self.state.0.lock().stamps = loader.stamps;
            let Some((files, digest)) = files? else {
                return last.map(|(_, api)| api).ok_or("the server answered 304 Not Modified".into());
            };
            let (settings, root, is_one_file) = (self.settings.clone(), loader.root, files.len() == 1);
            let api = match last {
                Some((same, api)) if same == digest => api,
                last => {
                    let convert = move || {
                        let converted =
                            Document::with(&files, |document| convert::convert(document, &settings, &root))?;
                        Ok(Api::new(converted, settings, last.as_ref().map(|(_, api)| api)))
                    };
                    blocking(convert).await?
                }
            };
            let mut seen = self.state.0.lock();
            (seen.api, seen.etag) = (Some((digest, api.clone())), loader.etag.filter(|_| is_one_file));
            Ok(api)
        })
    }

    /// Waits until the document may have changed since the last load.
    pub async fn changed(&self) {
        let (loaded, failures) = {
            let seen = self.state.0.lock();
            (seen.stamps.clone(), seen.failures)
        };
        match self.location {
            Location::Bytes(_) => std::future::pending().await,
            Location::Url(_) if failures == 0 => tokio::time::sleep(self.settings.refresh).await,
            Location::Url(_) => {
                tokio::time::sleep(self.settings.refresh.min(FIRST_RETRY * (1 << (failures - 1).min(5)))).await
            }
            // YAML that is being written may be valid but short. A file counts once it stays as it is.
            Location::File(_) => {
                let mut previous = loaded.clone();
                loop {
                    tokio::time::sleep(POLL).await;
                    let mut now = Vec::new();
                    for (path, _) in &loaded {
                        now.push((path.clone(), stamp(path).await));
                    }
                    if now == previous && now != loaded {
                        return;
                    }
                    previous = now;
                }
            }
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}

impl Loader<'_> {
    /// The document first, with a digest of them all. `None` if its server says that it is as it was.
    async fn files(&mut self) -> Result<Option<(Vec<File>, [u8; 32])>, String> {
        let (mut files, mut digest) = (Vec::new(), Sha256::new());
        let (mut wanted, mut seen) = (VecDeque::from([self.root.clone()]), HashSet::from([self.root.clone()]));
        while let Some(url) = wanted.pop_front() {
            let is_first = files.is_empty();
            let bytes = match &self.api.location {
                _ if files.len() >= MAX_FILES => return Err(format!("it has more than {MAX_FILES} files")),
                Location::Bytes(bytes) if is_first => Ok(bytes.clone()),
                Location::Bytes(_) => Err("the document is not in a folder".into()),
                Location::File(path) if is_first => self.read(path.clone(), None).await,
                Location::File(path) => self.read(url.to_file_path().unwrap_or_default(), Some(path)).await,
                Location::Url(_) => match self.fetch(&url, is_first).await? {
                    Fetched { status: StatusCode::NOT_MODIFIED, .. } if is_first => return Ok(None),
                    reply if reply.status.is_success() => reply.body.ok_or_else(too_large),
                    // A passing fault must not leave tools without their schemas.
                    reply if is_first || reply.status != StatusCode::NOT_FOUND => return Err(refusal(&url, &reply)),
                    reply => Err(refusal(&url, &reply)),
                },
            };
            self.room = self.room.saturating_sub(bytes.as_ref().map_or(0, Bytes::len));
            let (root, url) = (self.root.clone(), if is_first { self.root.clone() } else { url });
            seen.insert(root.clone());
            let (file, references, own) = blocking(move || {
                let own = Sha256::digest(bytes.as_deref().unwrap_or_else(String::as_bytes));
                let file = File { url, json: bytes.and_then(|bytes| document::parse(&bytes)) };
                let references = document::references(&file, &root);
                Ok((file, references, own))
            })
            .await?;
            if is_first {
                file.json.as_ref()?;
            }
            digest.update(own);
            wanted.extend(references.into_iter().filter(|url| seen.insert(url.clone())));
            files.push(file);
        }
        Ok(Some((files, digest.finalize().into())))
    }

    /// A file that the `document` refers to must be in its folder also with links followed.
    async fn read(&mut self, path: PathBuf, document: Option<&Path>) -> Result<Bytes, String> {
        let reading = async {
            if let Some(folder) = document.map(std::path::absolute).transpose()?.as_deref().and_then(Path::parent)
                && !tokio::fs::canonicalize(&path).await?.starts_with(tokio::fs::canonicalize(folder).await?)
            {
                return Err(std::io::Error::other("it is a link out of the document's folder"));
            }
            if !tokio::fs::metadata(&path).await?.is_file() {
                return Err(std::io::Error::other("it is not a file"));
            }
            let mut bytes = Vec::new();
            tokio::fs::File::open(&path).await?.take(self.room as u64 + 1).read_to_end(&mut bytes).await?;
            Ok(bytes)
        };
        let before = stamp(&path).await;
        let bytes = reading.await;
        self.stamps.push((path, before));
        Some(bytes.map_err(|error| error.to_string())?)
            .filter(|it| it.len() <= self.room)
            .map(Bytes::from)
            .ok_or_else(too_large)
    }

    /// Credentials are sent only if the server asks for them, and may have them.
    async fn fetch(&mut self, url: &Url, is_first: bool) -> Result<Fetched, String> {
        let settings = &self.api.settings;
        let mut named = settings.url.iter().chain(&settings.origins);
        let is_trusted = settings.url.is_none() || named.any(|named| named.origin() == url.origin());
        let mut reply = self.get(url, is_first).await?;
        if matches!(reply.status.as_u16(), 401 | 403 | 404) && is_first && is_trusted && settings.has_credentials() {
            let asked = reply.headers.get(WWW_AUTHENTICATE).and_then(|it| it.to_str().ok());
            self.challenge = Some(asked.unwrap_or_default().to_ascii_lowercase());
            reply = self.get(url, is_first).await?;
        }
        if is_first && reply.status.is_success() {
            self.etag = reply.headers.get(ETAG).cloned();
            // References and servers are relative to where a redirect has led.
            self.root = reply.uri.to_string().parse().unwrap_or_else(|_| url.clone());
        }
        Ok(reply)
    }

    async fn get(&mut self, url: &Url, is_first: bool) -> Result<Fetched, String> {
        let (settings, origin) = (&self.api.settings, url.origin().ascii_serialization());
        if !url.username().is_empty() || url.password().is_some() {
            return Err("its URL holds credentials; give them as `credentials` or in `headers`".into());
        }
        let (mut http, mut parts) =
            (self.http.get_or_insert_with(|| settings.transport(&origin)).clone(), Parts::default());
        if let Some(challenge) = &self.challenge {
            if let Some(secret) = settings.credentials.any.as_deref().map(str::trim) {
                let is_basic = secret.contains(':') && !challenge.starts_with("bearer");
                put(
                    &if is_basic { Carrier::Basic } else { Carrier::Authorization("Bearer".into()) },
                    secret,
                    &mut parts,
                )?;
            }
            parts.headers.extend(settings.headers.clone());
            let server = settings.url.as_ref().map_or(&*origin, Url::as_str);
            http = settings.auth.iter().map(|auth| auth.for_server(server)).fold(http, |http, auth| http.auth(auth));
        }
        parts.headers.insert(ACCEPT, HeaderValue::from_static("application/json, application/yaml;q=0.9, */*;q=0.8"));
        parts.headers.extend(self.etag.clone().filter(|_| is_first).map(|etag| (IF_NONE_MATCH, etag)));
        let mut request =
            http::Request::get(&url[..Position::AfterQuery]).body(Bytes::new()).map_err(|error| error.to_string())?;
        *request.headers_mut() = parts.headers;
        let reply = tokio::time::timeout(FETCH_TIMEOUT, http.fetch(request, self.room, &Context::default())).await;
        reply.map_err(|_| format!("it has not come within {FETCH_TIMEOUT:?}"))?.map_err(|error| format!("{error:#}"))
    }
}

fn refusal(url: &Url, reply: &Fetched) -> String {
    let elsewhere = reply.headers.get(LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok());
    let advice = match (reply.status.as_u16(), elsewhere) {
        (300..=399, Some(other)) => {
            format!(
                "it redirects to {}; if you trust that, use it as the URL",
                one_line(&other[..Position::AfterPath], 300)
            )
        }
        (401 | 403, _) => "check the credentials".into(),
        _ => "check the URL".into(),
    };
    format!("the server answered {}; {advice}", reply.status)
}
