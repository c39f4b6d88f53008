//! The one error type, which stays typed until the edge encodes it.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use toolbus_protocol::types::ClientCapabilities;
use toolbus_protocol::{Json, Method, RpcError, legacy};

use crate::ErrorKind;

/// In an error's `data`: the request did not run, and may be sent again after this long.
const RETRY_AFTER: &str = "toolbus/retryAfterMs";

type BoxError = Box<dyn StdError + Send + Sync>;

/// A result whose error is an [`Error`] unless stated.
///
/// ```
/// fn port(text: &str) -> toolbus_core::Result<u16> {
///     Ok(text.parse()?)
/// }
/// assert!(port("80").is_ok());
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of a tool, a server, a client or a transport.
///
/// Like `anyhow::Error`, it is made from any standard error by `?` and does not implement the
/// standard trait itself. `?` also turns it into a `Box<dyn Error>` or an `anyhow::Error`.
/// `{}` prints the message, and `{:#}` adds the causes.
///
/// ```
/// # use toolbus_core::{Error, Result};
/// fn port(text: &str) -> Result<u16> {
///     Ok(text.parse()?)
/// }
/// let error = port("x").unwrap_err().context("cannot read the port");
/// assert_eq!(format!("{error:#}"), "cannot read the port: invalid digit found in string");
/// assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    /// `None` where the cause speaks for itself.
    message: Option<String>,
    cause: Option<Arc<dyn StdError + Send + Sync>>,
    data: Option<Json>,
    remote_code: Option<i64>,
    retry_after: Option<Duration>,
}

impl Error {
    /// An error with a message that says what failed, why, and what to do.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = Some(message.into());
        Self(Arc::new(Inner { kind, message, cause: None, data: None, remote_code: None, retry_after: None }))
    }

    /// A tool's failure, with a message meant for the model.
    pub fn msg(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Converts what `?` cannot: a boxed error, an `anyhow::Error` or a string.
    pub fn other(error: impl Into<BoxError> + 'static) -> Self {
        let mut slot = Some(error);
        let any: &mut dyn Any = &mut slot;
        if let Some(text) = any.downcast_mut::<Option<String>>().and_then(Option::take) {
            return Self::msg(text);
        }
        if let Some(text) = any.downcast_mut::<Option<&str>>().and_then(Option::take) {
            return Self::msg(text);
        }
        // anyhow's plain conversion would hide the type of the error inside.
        let boxed = match any.downcast_mut::<Option<anyhow::Error>>().and_then(Option::take) {
            Some(error) => error.reallocate_into_boxed_dyn_error_without_backtrace(),
            None => slot.expect("no branch above took it").into(),
        };
        match boxed.downcast::<Standard>() {
            Ok(ours) => ours.0,
            Err(cause) => {
                let (kind, cause) = (ErrorKind::Unexpected, Some(cause.into()));
                Self(Arc::new(Inner { kind, message: None, cause, data: None, remote_code: None, retry_after: None }))
            }
        }
    }

    /// There is no resource at `uri`.
    pub fn resource_not_found(uri: &str) -> Self {
        Self::new(ErrorKind::ResourceNotFound, format!("there is no resource at {uri:?}"))
            .with_data(json!({ "uri": uri }))
    }

    /// The caller's token lacks one of these scopes. Over HTTP, the client is told to get a token with them, and then
    /// sends the request again.
    pub fn insufficient_scope(needed: &[impl AsRef<str>]) -> Self {
        let scope = Vec::from_iter(needed.iter().map(AsRef::as_ref)).join(" ");
        Self::new(ErrorKind::Unauthorized, format!("this needs a token with the scope {scope:?}"))
            .with_data(json!({ "scope": scope }))
    }

    /// The scopes of an [`Error::insufficient_scope`], with spaces between them.
    #[doc(hidden)]
    pub fn needed_scope(&self) -> Option<String> {
        Some(
            self.data()
                .filter(|_| self.kind() == ErrorKind::Unauthorized)?
                .to_object()
                .ok()?
                .get_str("scope")?
                .into_owned(),
        )
    }

    /// Refuses a request that has not run, and says when to try again.
    pub fn overloaded(why: &str, retry_after: Duration) -> Self {
        let millis = u64::try_from(retry_after.as_millis()).unwrap_or(u64::MAX).max(1);
        let error =
            Self::new(ErrorKind::Overloaded, format!("{why}; try again in {:?}", Duration::from_millis(millis)));
        error.with_data(json!({ RETRY_AFTER: millis })).with_retry_after(retry_after)
    }

    /// There is no such method.
    pub fn method_not_found(method: &Method) -> Self {
        Self::new(ErrorKind::MethodNotFound, format!("this server has no method `{method:.100}`"))
    }

    /// There is no `noun`, such as a tool, with this name. The message suggests the nearest of
    /// the `known` names.
    pub fn unknown_name<'a>(noun: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        Self::unknown_name_or(noun, name, known, &format!("list the {noun}s to see their names"))
    }

    /// [`Error::unknown_name`], with the `advice` to give when no known name is near.
    #[doc(hidden)]
    pub fn unknown_name_or<'a>(noun: &str, name: &str, known: impl Iterator<Item = &'a str>, advice: &str) -> Self {
        let name: String = name.chars().take(128).collect();
        let score = |other: &str| match other.contains(&name) && name.len() > 2 {
            true => 0.9,
            false => strsim::normalized_damerau_levenshtein(&name, other),
        };
        let mut near: Vec<_> = known.map(|other| (score(other), other)).filter(|n| n.0 >= 0.5).collect();
        near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        let near: Vec<_> = near.iter().take(3).map(|(_, other)| format!("{other:?}")).collect();
        let advice = match near.is_empty() {
            true => advice.into(),
            false => format!("did you mean {}?", near.join(" or ")),
        };
        Self::new(ErrorKind::InvalidParams, format!("there is no {noun} named {name:?}; {advice}"))
    }

    /// The client did not declare the capabilities in `needed`.
    pub fn missing_capability(needed: &ClientCapabilities) -> Self {
        let needed = json!(needed);
        let message = format!("this request needs a client that declares the capability {needed}");
        Self::new(ErrorKind::MissingCapability, message).with_data(json!({ "requiredCapabilities": needed }))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The JSON-RPC code, if a peer sent this error.
    pub fn remote_code(&self) -> Option<i64> {
        self.0.remote_code
    }

    /// How long the server asked us to wait, in a refusal or in `Retry-After`.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Sets [`Error::retry_after`].
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        Arc::make_mut(&mut self.0).retry_after = Some(wait.min(Duration::from_secs(86_400)));
        self
    }

    /// The JSON-RPC `data`.
    pub fn data(&self) -> Option<&Json> {
        self.0.data.as_ref()
    }

    /// Sets the JSON-RPC `data`.
    #[must_use]
    pub fn with_data(mut self, data: impl Into<Json>) -> Self {
        Arc::make_mut(&mut self.0).data = Some(data.into());
        self
    }

    /// Changes the error's kind. The error then counts as this program's own, and no longer as a peer's.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        let inner = Arc::make_mut(&mut self.0);
        (inner.kind, inner.remote_code) = (kind, None);
        self
    }

    /// Puts a message in front. The old error becomes the cause, and the kind stays.
    #[must_use]
    pub fn context(self, message: impl Into<String>) -> Self {
        let outer = Inner { message: Some(message.into()), ..Inner::clone(&self.0) };
        Self(Arc::new(Inner { cause: Some(Arc::new(Standard(self))), ..outer }))
    }

    /// The first error of type `E` among this one and its causes.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        let first = self.0.cause.as_deref().map(|cause| cause as &dyn StdError);
        std::iter::successors(first, |&error| error.source()).find_map(|error| {
            error.downcast_ref().or_else(|| error.downcast_ref::<Standard>()?.0.0.cause.as_ref()?.downcast_ref())
        })
    }

    /// Whether a model should read this error as a tool's result.
    pub(crate) fn is_for_the_model(&self) -> bool {
        use ErrorKind::*;
        matches!(self.kind(), Failed | Unexpected | InvalidArguments | Declined)
    }

    /// The same kind of error, with this message in place of its own and its causes, and this `data`.
    #[must_use]
    #[doc(hidden)]
    pub fn reworded(&self, message: String, data: Option<Json>) -> Self {
        let Inner { kind, remote_code, retry_after, .. } = *self.0;
        Self(Arc::new(Inner { kind, message: Some(message), cause: None, data, remote_code, retry_after }))
    }

    /// The error as the modern revision writes it.
    pub fn to_rpc(&self) -> RpcError {
        use ErrorKind::*;
        // A peer's code is passed on, unless this revision has retired it or reserves it.
        let may_be_sent =
            |code: &i64| !matches!(*code, legacy::RESOURCE_NOT_FOUND | -32099..RpcError::UNSUPPORTED_VERSION);
        let code = self.0.remote_code.filter(may_be_sent).unwrap_or(match self.kind() {
            InvalidRequest => RpcError::INVALID_REQUEST,
            MethodNotFound => RpcError::METHOD_NOT_FOUND,
            InvalidParams | InvalidArguments | ResourceNotFound => RpcError::INVALID_PARAMS,
            HeaderMismatch => RpcError::HEADER_MISMATCH,
            MissingCapability => RpcError::MISSING_CAPABILITY,
            UnsupportedVersion => RpcError::UNSUPPORTED_VERSION,
            _ => RpcError::INTERNAL_ERROR,
        });
        RpcError { code, message: format!("{self:#}"), data: self.0.data.clone() }
    }

    /// An error that a peer sent.
    pub fn from_rpc(error: RpcError) -> Self {
        let details = error.data.as_ref().and_then(|data| data.to_object().ok()).unwrap_or_default();
        let retry_after = details.get(RETRY_AFTER).and_then(|millis| millis.decode::<u32>().ok());
        let retry_after = retry_after.map(|millis| Duration::from_millis(millis.into()));
        let kind = match error.code {
            _ if retry_after.is_some() => ErrorKind::Overloaded,
            RpcError::PARSE_ERROR | RpcError::INVALID_REQUEST => ErrorKind::InvalidRequest,
            RpcError::METHOD_NOT_FOUND => ErrorKind::MethodNotFound,
            RpcError::INVALID_PARAMS if details.get("uri").is_some() => ErrorKind::ResourceNotFound,
            legacy::RESOURCE_NOT_FOUND => ErrorKind::ResourceNotFound,
            RpcError::INVALID_PARAMS => ErrorKind::InvalidParams,
            RpcError::HEADER_MISMATCH => ErrorKind::HeaderMismatch,
            RpcError::MISSING_CAPABILITY => ErrorKind::MissingCapability,
            RpcError::UNSUPPORTED_VERSION => ErrorKind::UnsupportedVersion,
            _ => ErrorKind::Internal,
        };
        let RpcError { code, message, data } = error;
        Self(Arc::new(Inner { kind, message: Some(message), cause: None, data, remote_code: Some(code), retry_after }))
    }

    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        let cause = self.0.cause.as_deref()?;
        if self.0.message.is_some() { Some(cause) } else { cause.source() }
    }
}

/// An error on its way to another replica, with its causes in its message.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Written {
    kind: String,
    is_remote: bool,
    error: RpcError,
}

impl From<&Error> for Written {
    fn from(error: &Error) -> Self {
        Self { kind: error.kind().name().into(), is_remote: error.remote_code().is_some(), error: error.to_rpc() }
    }
}

impl From<Written> for Error {
    fn from(Written { kind, is_remote, error }: Written) -> Self {
        let error = Self::from_rpc(error);
        if is_remote { error } else { error.with_kind(ErrorKind::named(&kind)) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own = || self.0.cause.as_ref().map(ToString::to_string);
        let mut text = self.0.message.clone().or_else(own).unwrap_or_default();
        if f.alternate() {
            for cause in std::iter::successors(self.source(), |&error| error.source()) {
                // Many errors already repeat their cause in their own message.
                let cause = cause.to_string();
                if !text.ends_with(&cause) {
                    text = format!("{text}: {cause}");
                }
            }
        }
        f.write_str(&text)
    }
}

/// Reads well when `main` returns it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

impl<E: StdError + Send + Sync + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        Self::other(error)
    }
}

/// An [`Error`] that implements the standard trait.
#[derive(Debug)]
struct Standard(Error);

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for Standard {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source()
    }
}

impl From<Error> for BoxError {
    fn from(error: Error) -> Self {
        Box::new(Standard(error))
    }
}

impl From<Error> for Box<dyn StdError> {
    fn from(error: Error) -> Self {
        Box::new(Standard(error))
    }
}

impl From<Error> for anyhow::Error {
    fn from(error: Error) -> Self {
        Self::new(Standard(error))
    }
}
