//! What one upstream offers, under the names that callers see.

use std::collections::HashMap;
use std::sync::Arc;

use toolbus::toolkit::{Access, Entry, List, UriTemplate};
use toolbus::types::DiscoverResult;
use toolbus::{Json, Method};

use super::names;
use crate::config::UpstreamConfig;

#[derive(Clone, Default)]
pub(crate) struct Offer {
    pub server: Option<DiscoverResult>,
    lists: HashMap<Method, Arc<[Arc<Item>]>>,
}

/// A tool, prompt, resource or template.
pub(crate) struct Item {
    /// As the upstream declares it.
    pub entry: Arc<Entry>,
    /// The name, URI or template that callers know it by.
    pub exposed: Arc<str>,
    pub listed: Json,
    /// A template that does not parse is routed by its scheme alone.
    pub template: Option<UriTemplate>,
    /// Whether a call may be sent again after a broken connection.
    pub idempotent: bool,
    /// The conditions on it and on its upstream.
    pub access: Access,
}

impl Offer {
    pub fn items(&self, list: &Method) -> &[Arc<Item>] {
        self.lists.get(list).map_or(&[], |items| items)
    }

    pub fn filtered(&self, keep: impl Fn(&Item) -> bool) -> Self {
        let kept = |items: &Arc<[Arc<Item>]>| items.iter().filter(|item| keep(item)).cloned().collect();
        Self {
            server: self.server.clone(),
            lists: self.lists.iter().map(|(list, items)| (list.clone(), kept(items))).collect(),
        }
    }

    pub fn set(&mut self, method: &Method, list: &List, config: &UpstreamConfig) {
        let mut spellings = HashMap::<_, usize>::new();
        list.entries().iter().for_each(|entry| *spellings.entry(names::sanitize(&entry.id)).or_default() += 1);
        let item = |entry: &Arc<Entry>| {
            let mut exposed = entry.id.clone();
            let mut listed = entry.declared.clone();
            if matches!(method, Method::ListTools | Method::ListPrompts) {
                exposed = names::expose(&config.prefix, &entry.id, |plain| spellings[plain] > 1);
                listed = listed.to_object().unwrap_or_default().with("name", exposed.as_str()).into();
            }
            let template = (*method == Method::ListTemplates).then(|| UriTemplate::parse(&entry.id).ok()).flatten();
            let configured = config.tools.get(&entry.id).filter(|_| *method == Method::ListTools);
            let idempotent =
                configured.and_then(|tool| tool.idempotent).unwrap_or(entry.idempotent && config.trust_annotations);
            let access = configured.iter().fold(config.access.clone(), |access, tool| access.and(&tool.access));
            Arc::new(Item { entry: entry.clone(), exposed: exposed.into(), listed, template, idempotent, access })
        };
        self.lists.insert(method.clone(), list.entries().iter().map(item).collect());
    }
}
