//! Resources and their templates.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Annotations, CacheScope, Icon, Map, wire_struct};

wire_struct! {
    /// A resource's declaration, which is also a link to it.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{Content, Resource};
    /// let report = Resource::new("reports://march", "march").mime_type("text/csv").size(2048);
    /// assert_eq!(json!(Content::from(report))["type"], "resource_link");
    /// ```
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
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::ResourceTemplate;
    /// let notes = ResourceTemplate::new("notes://{number}", "note");
    /// assert_eq!(json!(notes), json!({ "uriTemplate": "notes://{number}", "name": "note" }));
    /// ```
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
    ///
    /// ```
    /// # use toolbus_protocol::types::ResourceContents;
    /// let note = ResourceContents::new("notes://1").text("Buy milk.");
    /// assert_eq!(note.bytes().unwrap(), b"Buy milk.");
    ///
    /// let scan = ResourceContents::from_bytes("scans://1", b"%PDF").mime_type("application/pdf");
    /// assert_eq!(scan.blob.as_deref(), Some("JVBERg=="));
    /// ```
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
    ///
    /// ```
    /// # use toolbus_protocol::types::{ReadResourceResult, ResourceContents};
    /// let result = ReadResourceResult::new([
    ///     ResourceContents::new("notes://1").text("Buy milk."),
    ///     ResourceContents::new("notes://2").text("Call Ada."),
    /// ]);
    /// assert_eq!(result.text(), "Buy milk.\nCall Ada.");
    /// ```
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
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ListResourcesResult, Resource};
    /// let page = ListResourcesResult::new([Resource::new("desk://policy", "policy")]);
    /// assert_eq!(json!(page), json!({ "resources": [{ "uri": "desk://policy", "name": "policy" }] }));
    /// ```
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
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ListResourceTemplatesResult, ResourceTemplate};
    /// let page = ListResourceTemplatesResult::new([ResourceTemplate::new("notes://{number}", "note")]);
    /// assert_eq!(json!(page)["resourceTemplates"][0]["uriTemplate"], "notes://{number}");
    /// ```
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
