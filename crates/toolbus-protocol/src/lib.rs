//! The Model Context Protocol on the wire: JSON-RPC, revisions and message types.
//!
//! A [`Packet`] is parsed in one pass that splits the envelope, its `params` or `result`, and
//! their `_meta` into members. The members stay as [`Json`], slices of the input, until something
//! decodes them into one of the [`types`].

mod debug;
mod decode;
mod json;
pub mod legacy;
mod long_string;
mod message;
pub mod meta;
mod method;
mod object;
mod outline;
mod payload;
mod reader;
mod revision;
mod rpc_error;
mod text;
pub mod types;

pub use decode::{Malformed, Packet};
pub use json::Json;
pub use message::{Message, RequestId};
pub use method::Method;
pub use object::Object;
pub use outline::{Node, Outline, Parts};
pub use payload::Payload;
pub use revision::{Revision, UnknownRevision, Versions};
pub use rpc_error::RpcError;
