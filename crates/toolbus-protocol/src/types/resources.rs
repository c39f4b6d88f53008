//! Resources and their templates.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Annotations, CacheScope, Icon, Map, wire_struct};

wire_struct! {
    /// A resource's declaration, which is also a link to it.
    Resource {
        /// The URI that reads use.
        uri: String,
        /// A name for programs.
        name: String,
    } optional {
        /// A name for people.
        title: String,
        /// What it holds, for the model.
        description: String,
        /// The media type of its content.
        mime_type: String,
        /// The size of its content in bytes.
        size: u64,
        /// Hints on who it is for.
        annotations: Annotations,
        /// Its icons.
        icons: Vec<Icon>,
        /// Metadata.
        meta as "_meta": Map,
    }
}

wire_struct! {
    /// The declaration of a family of resources.
    ResourceTemplate {
        /// An RFC 6570 template of their URIs.
        uri_template: String,
        /// A name for programs.
        name: String,
    } optional {
        /// A name for people.
        title: String,
        /// What they hold, for the model.
        description: String,
        /// The media type that they all have.
        mime_type: String,
        /// Hints on who they are for.
        annotations: Annotations,
        /// Its icons.
        icons: Vec<Icon>,
        /// Metadata.
        meta as "_meta": Map,
    }
}

wire_struct! {
    /// The content of a resource. It has either `text` or `blob`.
    ResourceContents {
        /// Where the content comes from.
        uri: String,
    } optional {
        /// Its media type.
        mime_type: String,
        /// The content, if it is text.
        text: String,
        /// The content in Base64, if it is binary.
        blob: String,
        /// Metadata.
        meta as "_meta": Map,
    }
}

impl ResourceContents {
    /// Binary content.
    pub fn from_bytes(uri: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self::new(uri).blob(BASE64_STANDARD.encode(bytes))
    }

    /// The content as bytes, or `None` if there is none or `blob` is not Base64.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        match &self.text {
            Some(text) => Some(text.clone().into_bytes()),
            None => BASE64_STANDARD.decode(self.blob.as_ref()?).ok(),
        }
    }
}

wire_struct! {
    /// The result of `resources/read`.
    ReadResourceResult {
        /// The resource, or the parts of it.
        contents: Vec<ResourceContents>,
    } optional {
        /// How long the content stays fresh, in milliseconds.
        ttl_ms: i64,
        /// Who may share it.
        cache_scope: CacheScope,
        /// Metadata.
        meta as "_meta": Map,
    }
}

impl ReadResourceResult {
    /// The text parts, one to a line.
    pub fn text(&self) -> String {
        self.contents.iter().filter_map(|part| part.text.as_deref()).collect::<Vec<_>>().join("\n")
    }
}

wire_struct! {
    /// One page of resources.
    ListResourcesResult {
        /// The resources.
        resources: Vec<Resource>,
    } optional {
        /// Where the next page starts.
        next_cursor: String,
        /// How long the page stays fresh, in milliseconds.
        ttl_ms: i64,
        /// Who may share it.
        cache_scope: CacheScope,
    }
}

wire_struct! {
    /// One page of resource templates.
    ListResourceTemplatesResult {
        /// The templates.
        resource_templates: Vec<ResourceTemplate>,
    } optional {
        /// Where the next page starts.
        next_cursor: String,
        /// How long the page stays fresh, in milliseconds.
        ttl_ms: i64,
        /// Who may share it.
        cache_scope: CacheScope,
    }
}
