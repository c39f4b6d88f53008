//! Where a document is, and how its API is reached.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use toolbus_core::Limits;
use toolbus_http::{Auth, Http};
use url::Url;

use crate::request::Credentials;
use crate::selection::Operations;
use crate::source::{Location, State};

/// A REST API, by its OpenAPI document: Swagger 2.0 or OpenAPI 3.0 to 3.2, as JSON or YAML.
///
/// As a [`Provider`](toolbus_core::server::Provider) it gives a server one tool for each operation, and
/// follows changes of the document. A fault in the settings is reported on loading.
///
/// ```
/// # use toolbus_core::server::Server;
/// # use toolbus_openapi::{OpenApi, Operations};
/// let gitea = OpenApi::new("https://git.example.com/swagger.v1.json")
///     .credential("0123456789abcdef")
///     .operations(Operations::default().tags(["issue"]));
/// let server = Server::new("gitea", "1.0.0").provider(gitea);
/// ```
#[must_use]
pub struct OpenApi {
    pub(crate) location: Location,
    pub(crate) settings: Settings,
    pub(crate) state: State,
}

toolbus_protocol::opaque_debug!(OpenApi);

type Configure = dyn Fn(&str, Http) -> Http + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub url: Option<Url>,
    pub origins: Vec<Url>,
    pub variables: Vec<(String, String)>,
    pub operations: Operations,
    pub headers: HeaderMap,
    pub credentials: Credentials,
    pub auth: Option<Arc<dyn Auth + Send + Sync>>,
    pub callers_have_credentials: bool,
    pub refresh: Duration,
    pub max_message_bytes: usize,
    configure: Option<Arc<Configure>>,
    /// The first setting that is at fault.
    pub fault: Option<String>,
}

impl Settings {
    pub fn has_credentials(&self) -> bool {
        self.callers_have_credentials || self.auth.is_some() || !self.headers.is_empty() || !self.credentials.is_empty()
    }

    /// One without credentials.
    pub fn transport(&self, origin: &str) -> Http {
        self.configure.iter().fold(Http::new(origin), |http, configure| configure(origin, http))
    }
}

impl OpenApi {
    /// The document at this `http:` or `https:` URL, or in the file with this path.
    pub fn new(document: impl AsRef<std::ffi::OsStr>) -> Self {
        let url = document.as_ref().to_str().filter(|text| text.starts_with("http://") || text.starts_with("https://"));
        Self::at(url.map_or_else(|| Location::File(document.as_ref().into()), |url| Location::Url(url.into())))
    }

    /// The document with this content, as from `include_str!`. It cannot refer to other files.
    pub fn from_bytes(content: impl Into<Vec<u8>>) -> Self {
        Self::at(Location::Bytes(content.into().into()))
    }

    fn at(location: Location) -> Self {
        let (refresh, max_message_bytes) = (Duration::from_secs(300), Limits::default().max_message_bytes);
        Self {
            location,
            settings: Settings { refresh, max_message_bytes, ..Settings::default() },
            state: State::default(),
        }
    }

    fn parsed(&mut self, url: &str) -> Option<Url> {
        let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
        let parsed = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
        if parsed.is_none() {
            let fault = "the API's URL must be like https://example.com/api, with no password and no query";
            self.settings.fault.get_or_insert(fault.into());
        }
        parsed
    }

    /// Where the API is, in place of the document's server. A URL without a path keeps the document's base path.
    pub fn url(mut self, url: &str) -> Self {
        self.settings.url = self.parsed(url);
        self
    }

    /// Also allows requests with credentials to this origin. By default, credentials go only to the origin of
    /// [`OpenApi::url`], or else to the origin of the document.
    pub fn origin(mut self, origin: &str) -> Self {
        let origin = self.parsed(origin);
        self.settings.origins.extend(origin);
        self
    }

    /// Sets a variable of the document's server.
    pub fn server_variable(mut self, name: &str, value: &str) -> Self {
        self.settings.variables.push((name.into(), value.into()));
        self
    }

    /// Selects the operations. By default all but the deprecated ones become tools.
    pub fn operations(mut self, operations: Operations) -> Self {
        self.settings.operations = operations;
        self
    }

    /// A token, a key or `user:password`. It goes where each operation's security scheme says.
    pub fn credential(mut self, secret: &str) -> Self {
        self.settings.credentials.any = Some(secret.into());
        self
    }

    /// The credential for the security scheme with this name.
    pub fn credential_for(mut self, scheme: &str, secret: &str) -> Self {
        self.settings.credentials.by_scheme.push((scheme.into(), secret.into()));
        self
    }

    /// Sends a header with every request. A parameter of that name is then no argument.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        if let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.trim())) {
            value.set_sensitive(true);
            self.settings.headers.insert(name, value);
        } else {
            self.settings.fault.get_or_insert(format!("the header {name:?} has a character that a header cannot"));
        }
        self
    }

    /// Authorizes every request, as with `OAuth`.
    pub fn auth(mut self, auth: impl Auth + Send + Sync + 'static) -> Self {
        self.settings.auth = Some(Arc::new(auth));
        self
    }

    /// Says that calls will bring credentials of their own, through [`Api::call_as`](crate::Api::call_as).
    pub fn caller_credentials(mut self) -> Self {
        self.settings.callers_have_credentials = true;
        self
    }

    /// Sets a proxy or certificates. The function gets each origin that is reached, and the transport for it.
    pub fn http(mut self, configure: impl Fn(&str, Http) -> Http + Send + Sync + 'static) -> Self {
        self.settings.configure = Some(Arc::new(configure));
        self
    }

    /// How often a document at a URL is fetched again. The default is 5 minutes. A file is watched.
    pub fn refresh(mut self, interval: Duration) -> Self {
        self.settings.refresh = interval;
        self
    }

    /// A reply, and the result that is made of it, must fit in `max_message_bytes`.
    pub fn limits(mut self, limits: &Limits) -> Self {
        self.settings.max_message_bytes = limits.max_message_bytes;
        self
    }
}
