//! Who a peer is and what it can do.

use super::{Icon, Map, open_enum, wire_struct};

wire_struct! {
    /// A program's own account of itself. Nothing verifies it.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::Implementation;
    /// let info = Implementation::new("shop", "1.0.0").website_url("https://example.com");
    /// assert_eq!(json!(info), json!({ "name": "shop", "version": "1.0.0", "websiteUrl": "https://example.com" }));
    /// ```
    Implementation {
        /// A name for programs.
        name: String,
        /// Its version.
        version: String,
    } optional {
        /// A name for people.
        title: String,
        /// What it does.
        description: String,
        /// Its home page.
        website_url: String,
        /// Its icons.
        icons: Vec<Icon>,
    }
}

open_enum! {
    /// Who may share a cached result.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{CacheScope, ListPromptsResult, Prompt};
    /// let page = ListPromptsResult::new([Prompt::new("summary")]).ttl_ms(60_000).cache_scope(CacheScope::Public);
    /// assert_eq!(json!(page)["cacheScope"], "public");
    /// ```
    CacheScope {
        /// Every caller.
        Public = "public",
        /// Only callers with the same credentials.
        Private = "private",
    }
}

wire_struct! {
    /// The result of `server/discover`.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::DiscoverResult;
    /// let server: DiscoverResult = serde_json::from_value(json!({
    ///     "supportedVersions": ["2026-07-28"],
    ///     "capabilities": { "tools": {} },
    ///     "_meta": { "io.modelcontextprotocol/serverInfo": { "name": "shop", "version": "1.0.0" } },
    /// }))?;
    /// assert!(server.capabilities.tools.is_some());
    /// assert_eq!(server.server_info().unwrap().name, "shop");
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    DiscoverResult {
        /// The revisions that the server speaks.
        supported_versions: Vec<String>,
        /// What it offers.
        capabilities: ServerCapabilities,
    } optional {
        /// Guidance for the model.
        instructions: String,
        /// How long the result stays fresh, in milliseconds.
        ttl_ms: i64,
        /// Who may share it.
        cache_scope: CacheScope,
        /// Metadata, with the server's identity.
        meta as "_meta": Map,
    }
}

impl DiscoverResult {
    /// Who the server says it is.
    pub fn server_info(&self) -> Option<Implementation> {
        serde::Deserialize::deserialize(self.meta.as_ref()?.get(crate::meta::SERVER_INFO)?).ok()
    }
}

wire_struct! {
    /// What a server offers. A member is present for each feature that it has.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ListCapability, Map, ServerCapabilities};
    /// let offers = ServerCapabilities::new().tools(ListCapability::new()).logging(Map::new());
    /// assert_eq!(json!(offers), json!({ "tools": {}, "logging": {} }));
    /// ```
    #[derive(Default)]
    ServerCapabilities {} optional {
        /// Tools.
        tools: ListCapability,
        /// Prompts.
        prompts: ListCapability,
        /// Resources and templates.
        resources: ListCapability,
        /// Suggestions for arguments.
        completions: Map,
        /// Log messages.
        logging: Map,
        /// Settings of extensions, by identifier.
        extensions: Map,
        /// Features outside the specification.
        experimental: Map,
    }
}

wire_struct! {
    /// The notifications that a server sends about one kind of item.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ListCapability, ServerCapabilities};
    /// let offers = ServerCapabilities::new().resources(ListCapability::new().list_changed(true).subscribe(true));
    /// assert_eq!(json!(offers)["resources"], json!({ "listChanged": true, "subscribe": true }));
    /// ```
    #[derive(Default)]
    ListCapability {} optional {
        /// Whether it says when the list changes.
        list_changed: bool,
        /// For resources: whether it says when one's content changes.
        subscribe: bool,
    }
}

wire_struct! {
    /// What a client can be asked. A member is present for each feature that it has.
    ///
    /// ```
    /// # use toolbus_protocol::types::{ClientCapabilities, Map};
    /// let declared = ClientCapabilities::new().elicitation(Map::new()).roots(Map::new());
    /// assert!(declared.covers(&ClientCapabilities::new().roots(Map::new())));
    /// assert!(!declared.covers(&ClientCapabilities::new().sampling(Map::new())));
    /// ```
    #[derive(Default)]
    ClientCapabilities {} optional {
        /// Questions to the user, by mode: `form` and `url`. An empty object means `form`.
        elicitation: Map,
        /// Requests to the model, with the options `tools` and `context`.
        sampling: Map,
        /// The folders that the client works in.
        roots: Map,
        /// Settings of extensions, by identifier.
        extensions: Map,
        /// Features outside the specification.
        experimental: Map,
    }
}

impl ClientCapabilities {
    /// Whether everything in `needed` is declared here.
    pub fn covers(&self, needed: &Self) -> bool {
        let has = |have: Option<&Map>, need: &Option<Map>| {
            need.as_ref().is_none_or(|need| have.is_some_and(|have| need.keys().all(|k| have.contains_key(k))))
        };
        let form = Map::from_iter([("form".to_owned(), Map::new().into())]);
        let modes = self.elicitation.as_ref().map(|modes| if modes.is_empty() { &form } else { modes });
        has(modes, &needed.elicitation)
            && has(self.sampling.as_ref(), &needed.sampling)
            && has(self.roots.as_ref(), &needed.roots)
            && has(self.extensions.as_ref(), &needed.extensions)
            && has(self.experimental.as_ref(), &needed.experimental)
            && needed.extra.keys().all(|key| self.extra.contains_key(key))
    }
}
