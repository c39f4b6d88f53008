//! The merged lists, encoded, and the tables that route by them.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;
use toolbus::toolkit::{Pages, meta};
use toolbus::types::{Icon, Implementation};
use toolbus::{Change, Limits, Method, Object, Payload};

use super::offer::{Item, Offer};
use super::resources::Resources;
use crate::upstream::Upstream;

/// By exposed name: the index of the upstream, and its item.
pub(crate) type Routes = HashMap<Arc<str>, (usize, Arc<Item>)>;

pub(crate) struct Snapshot {
    pub tools: Routes,
    pub prompts: Routes,
    pub resources: Resources,
    pub lists: HashMap<Method, Pages>,
    pub discovery: Payload,
    pub offers: Vec<Arc<Offer>>,
    pub(super) notes: Vec<String>,
}

impl Snapshot {
    pub fn new(upstreams: &[Arc<Upstream>], offers: &[Arc<Offer>], info: &Implementation, limits: &Limits) -> Self {
        let both = || upstreams.iter().zip(offers);
        let (mut notes, mut lists) = (Vec::new(), HashMap::new());
        let [tools, prompts] = [Method::ListTools, Method::ListPrompts].map(|list| {
            let (mut routes, mut listed) = (Routes::new(), Vec::new());
            for (index, offer) in offers.iter().enumerate() {
                for item in offer.items(&list) {
                    match routes.entry(item.exposed.clone()) {
                        Entry::Vacant(free) => listed.push(free.insert((index, item.clone())).1.listed.clone()),
                        Entry::Occupied(taken) => notes.push(format!(
                            "{}: the {} {:?} is set aside, since {} has the name {:?} too; give one of them another `prefix`",
                            upstreams[index], list.list_terms().unwrap_or_default().0, item.entry.id, upstreams[taken.get().0], item.exposed,
                        )),
                    }
                }
            }
            lists.insert(list.clone(), Pages::new(&list, listed, limits));
            routes
        });
        let resources = Resources::new(offers);
        for list in [Method::ListResources, Method::ListTemplates] {
            let items =
                both().flat_map(|(upstream, offer)| offer.items(&list).iter().map(move |item| (upstream, item)));
            let pages =
                Pages::new(&list, items.map(|(upstream, item)| resources.listed(&list, item, upstream)), limits);
            lists.insert(list, pages);
        }
        let discovery = discovery(upstreams, offers, info.clone());
        Self { tools, prompts, resources, lists, discovery, offers: offers.to_vec(), notes }
    }

    pub fn changes(&self, previous: &Self) -> HashSet<Change> {
        let changed = self.lists.iter().filter(|(list, pages)| previous.lists.get(list) != Some(pages));
        changed.filter_map(|(list, _)| Change::of_list(list)).collect()
    }
}

fn discovery(upstreams: &[Arc<Upstream>], offers: &[Arc<Offer>], mut info: Implementation) -> Payload {
    // An upstream that comes up later may bring any of these, and a session cannot learn of new ones.
    let capabilities = json!({
        "tools": { "listChanged": true },
        "prompts": { "listChanged": true },
        "resources": { "listChanged": true, "subscribe": true },
        "completions": {},
        "logging": {},
    });
    let mut result = Payload::from(Object::new().with("capabilities", capabilities));
    let mut sections = Vec::new();
    for (upstream, server) in
        upstreams.iter().zip(offers).filter_map(|(upstream, offer)| Some((upstream, offer.server.as_ref()?)))
    {
        for icon in server.server_info().and_then(|own| own.icons).into_iter().flatten().filter(Icon::is_safe) {
            let icons = info.icons.get_or_insert_default();
            icons.extend((!icons.contains(&icon)).then_some(icon));
        }
        let (name, prefix) = (&upstream.config.name, &upstream.config.prefix);
        sections.extend(server.instructions.iter().filter(|text| !text.trim().is_empty()).map(
            |text| match &**prefix {
                "" if upstreams.len() == 1 => text.clone(),
                "" => format!("# {name}\n\n{text}"),
                _ => format!("# {name}\n\nThe names of these tools and prompts begin with `{prefix}`.\n\n{text}"),
            },
        ));
    }
    if !sections.is_empty() {
        result.fields.set("instructions", sections.join("\n\n").as_str());
    }
    result.meta.set(meta::SERVER_INFO, json!(info));
    result
}
