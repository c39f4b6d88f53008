//! What only the revisions with a handshake have.

use crate::types::{ClientCapabilities, Implementation, LogLevel, Map, ServerCapabilities, wire_struct};

/// The legacy code for a resource that does not exist.
pub const RESOURCE_NOT_FOUND: i64 = -32002;
/// The 2025-11-25 code for a request that can go on once the user has visited a URL.
pub const URL_ELICITATION_REQUIRED: i64 = -32042;
/// The 2025-11-25 notification that the user is done at such a URL.
pub const ELICITATION_COMPLETE: &str = "notifications/elicitation/complete";

wire_struct! {
    /// The params of `initialize`.
    InitializeParams {
        /// The newest revision that the client speaks.
        protocol_version: String,
        /// What the client can be asked.
        capabilities: ClientCapabilities,
        /// Who the client says it is.
        client_info: Implementation,
    } optional {}
}

wire_struct! {
    /// The result of `initialize`.
    InitializeResult {
        /// The revision of the session.
        protocol_version: String,
        /// What the server offers.
        capabilities: ServerCapabilities,
        /// Who the server says it is.
        server_info: Implementation,
    } optional {
        /// Guidance for the model.
        instructions: String,
    }
}

wire_struct! {
    /// The params of `logging/setLevel`.
    SetLevelParams {
        /// The least severe level that the client wants.
        level: LogLevel,
    } optional {}
}
