//! What one upstream offers: checked, renamed and compiled.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use toolbus::toolkit::{Contract, UriTemplate};
use toolbus::types::{DiscoverResult, Prompt, Resource, ResourceTemplate, Tool};
use toolbus::{Error, Json, Method, Object, Result};

use super::names;
use crate::config::UpstreamConfig;

#[derive(Default)]
pub(crate) struct Offer {
    pub server: Option<DiscoverResult>,
    lists: HashMap<Method, Vec<Arc<Item>>>,
    /// What is wrong with the items, for the operator.
    pub notes: Vec<String>,
}

/// A tool, prompt, resource or template.
pub(crate) struct Item {
    /// The name, URI or template, as the upstream and as callers know it.
    pub original: String,
    pub exposed: String,
    pub listed: Json,
    pub contract: Contract,
    pub template: Option<UriTemplate>,
    /// As the upstream wrote it.
    source: Json,
    note: Option<String>,
}

/// The noun for the items of a list, and the member that identifies one.
pub(super) fn terms(list: &Method) -> (&'static str, &'static str) {
    match list {
        Method::ListTools => ("tool", "name"),
        Method::ListPrompts => ("prompt", "name"),
        Method::ListResources => ("resource", "uri"),
        _ => ("resource template", "uriTemplate"),
    }
}

impl Offer {
    pub fn new(server: DiscoverResult) -> Self {
        Self { server: Some(server), ..Self::default() }
    }

    pub fn items(&self, list: &Method) -> &[Arc<Item>] {
        self.lists.get(list).map_or(&[], Vec::as_slice)
    }

    /// Keeps a list as it was, since it could not be read.
    pub fn keep(&mut self, list: Method, previous: &Self) {
        self.lists.insert(list.clone(), previous.items(&list).to_vec());
    }

    /// Takes in a list. An item that is at fault is set aside, since a strict client would refuse
    /// the whole list for it. Unchanged items come from `previous`.
    pub fn add(&mut self, list: Method, sources: &[Json], config: &UpstreamConfig, previous: &Self) {
        let (noun, key) = terms(&list);
        let identify =
            |source: &Json| Some(source.to_object().ok()?.get_str(key)?.into_owned()).filter(|id| !id.is_empty());
        let originals: Vec<_> = sources.iter().map(identify).collect();
        let mut sanitized = HashMap::<_, HashSet<_>>::new();
        for original in originals.iter().flatten() {
            sanitized.entry(names::sanitize(original)).or_default().insert(original);
        }
        let known: HashMap<_, _> = previous.items(&list).iter().map(|item| (&item.source, item)).collect();
        let (mut items, mut seen) = (Vec::new(), HashSet::new());
        for (source, original) in sources.iter().zip(&originals) {
            let Some(original) = original else {
                self.notes.push(format!("a {noun} is set aside: it has no `{key}`"));
                continue;
            };
            let exposed = match key {
                "name" => names::expose(&config.prefix, original, |plain| sanitized[plain].len() > 1),
                _ => original.clone(),
            };
            let item = match known.get(source).filter(|item| item.exposed == exposed) {
                _ if !seen.insert(original) => Err(Error::msg("it is listed twice")),
                Some(item) => Ok(Arc::clone(item)),
                None => Item::new(&list, source, original, exposed, config.validate).map(Arc::new),
            };
            let note =
                item.as_ref().map_or_else(|error| Some(format!("is set aside: {error}")), |item| item.note.clone());
            self.notes
                .extend(note.map(|note| format!("the {noun} {original:?} {}", note.replace(char::is_control, " "))));
            items.extend(item);
        }
        self.lists.insert(list, items);
    }
}

impl Item {
    fn new(list: &Method, source: &Json, original: &str, exposed: String, validate: bool) -> Result<Self> {
        let mut members = source.to_object()?;
        // Some serializers write null for what is absent, which the protocol's schema forbids.
        members.retain(|key, value| !value.is_null() || !OPTIONAL.contains(&key));
        if exposed != original {
            members.set("name", exposed.as_str());
        }
        if *list == Method::ListTools {
            complete_schema(&mut members)?;
        }
        let listed = Json::from(members);
        let (mut contract, mut template, mut note) = (Contract::default(), None, None);
        match list {
            Method::ListTools => (contract, note) = compile(&listed.decode()?, validate)?,
            Method::ListPrompts => drop(listed.decode::<Prompt>()?),
            Method::ListResources => drop(listed.decode::<Resource>()?),
            _ => match UriTemplate::parse(&listed.decode::<ResourceTemplate>()?.uri_template) {
                Ok(parsed) => template = Some(parsed),
                Err(error) => note = Some(format!("is routed by its scheme alone: {error}")),
            },
        }
        Ok(Self { original: original.into(), exposed, listed, contract, template, source: source.clone(), note })
    }
}

const OPTIONAL: &[&str] = &[
    "_meta",
    "annotations",
    "arguments",
    "description",
    "icons",
    "inputSchema",
    "mimeType",
    "outputSchema",
    "size",
    "title",
];

/// Arguments are always an object, so saying so changes nothing but satisfies strict clients.
fn complete_schema(tool: &mut Object) -> Result<()> {
    let schema = tool.get("inputSchema").unwrap_or(&Json::EMPTY_OBJECT).to_object();
    let schema = schema.map_err(|_| Error::msg("its input schema is not an object"))?;
    match schema.get("type").map(Json::as_str) {
        None => tool.set("inputSchema", schema.with("type", "object")),
        Some(Some(kind)) if kind == "object" => {}
        Some(_) => return Err(Error::msg("its input schema does not have the type \"object\"")),
    }
    Ok(())
}

/// A schema that does not compile leaves the check to the upstream.
fn compile(tool: &Tool, validate: bool) -> Result<(Contract, Option<String>)> {
    let unchecked = Contract::unchecked(&tool.input_schema)?;
    match validate.then(|| Contract::new(&tool.input_schema, tool.output_schema.as_ref())) {
        None => Ok((unchecked, None)),
        Some(Ok(contract)) => Ok((contract, None)),
        Some(Err(error)) => {
            let contract = Contract::new(&tool.input_schema, None).unwrap_or(unchecked);
            Ok((contract, Some(format!("is served, but {error}"))))
        }
    }
}
