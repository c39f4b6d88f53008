//! Keys of `_meta`.

/// On a request: the revision that it speaks.
pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
/// On a request: the client's name and version.
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
/// On a request: what the client can be asked.
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
/// On a request: the least severe log level that the client wants.
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
/// On a request: asks for progress, under this token.
pub const PROGRESS_TOKEN: &str = "progressToken";
/// On a result: the server's name and version.
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
/// On the messages of a subscription: the id of the request that opened it.
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
/// On a log message or a legacy question over stdio or HTTP+SSE: the id of the request that
/// caused it. The specification has no such key, and leaves the client to guess.
pub const RELATED_REQUEST: &str = "toolbus/relatedRequest";
/// On a request and on its result: the W3C trace and the span that it belongs to.
pub const TRACEPARENT: &str = "traceparent";
/// On a request: the W3C state of its trace.
pub const TRACESTATE: &str = "tracestate";
/// On a request: W3C baggage.
pub const BAGGAGE: &str = "baggage";
/// On a request: the milliseconds that are left for it.
pub const BUDGET: &str = "toolbus/budgetMs";
/// On a request: the tenant that its sender acts for. It is a claim, and proves nothing.
pub const TENANT: &str = "toolbus/tenant";
