//! The kinds of error.

/// What kind of thing went wrong.
///
/// ```
/// # use toolbus_core::{Error, ErrorKind};
/// assert_eq!(Error::msg("pick another day").kind(), ErrorKind::Failed);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A tool failed and says why. The model reads it as an `isError` result.
    Failed,
    /// An error from elsewhere that `?` converted. The model reads it as it does `Failed`.
    Unexpected,
    /// A tool's arguments do not fit its schema. The model reads it as an `isError` result.
    InvalidArguments,
    /// The user said no to a question, or dismissed it. The model reads it as an `isError` result.
    Declined,
    /// The message is not a valid request.
    InvalidRequest,
    /// There is no such method.
    MethodNotFound,
    /// The params do not fit the method, or name a tool or prompt that does not exist.
    InvalidParams,
    /// There is no such resource.
    ResourceNotFound,
    /// An HTTP header is missing or disagrees with the body.
    HeaderMismatch,
    /// The client cannot be asked what the request needs.
    MissingCapability,
    /// The two sides share no revision.
    UnsupportedVersion,
    /// The server wants credentials, or refuses the ones that it got.
    Unauthorized,
    /// A limit was reached, and the request did not run.
    Limit,
    /// The server is too busy, and the request did not run.
    /// [`Error::retry_after`](crate::Error::retry_after) says when to try again.
    Overloaded,
    /// The call's time budget ran out. The request may have run.
    BudgetSpent,
    /// No answer came in time. The request may have run.
    Timeout,
    /// The request was withdrawn.
    Cancelled,
    /// The server could not be reached. The request was never sent.
    Unavailable,
    /// The connection failed after the request was sent. It may have run.
    Disconnected,
    /// The peer sent something that the protocol does not allow.
    Protocol,
    /// A server or client is set up wrongly.
    Setup,
    /// A fault in the peer or in this program.
    Internal,
}

macro_rules! names {
    ($($kind:ident = $name:literal,)*) => {
        impl ErrorKind {
            /// The word for it in logs and metrics.
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            pub(crate) fn named(name: &str) -> Self {
                match name {
                    $($name => Self::$kind,)*
                    _ => Self::Internal,
                }
            }
        }
    };
}

names! {
    Failed = "failed",
    Unexpected = "unexpected",
    InvalidArguments = "invalid_arguments",
    Declined = "declined",
    InvalidRequest = "invalid_request",
    MethodNotFound = "method_not_found",
    InvalidParams = "invalid_params",
    ResourceNotFound = "resource_not_found",
    HeaderMismatch = "header_mismatch",
    MissingCapability = "missing_capability",
    UnsupportedVersion = "unsupported_version",
    Unauthorized = "unauthorized",
    Limit = "limit",
    Overloaded = "overloaded",
    BudgetSpent = "budget_spent",
    Timeout = "timeout",
    Cancelled = "cancelled",
    Unavailable = "unavailable",
    Disconnected = "disconnected",
    Protocol = "protocol",
    Setup = "setup",
    Internal = "internal",
}
