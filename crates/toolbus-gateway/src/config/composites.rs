//! `[composites.NAME]`.

use std::sync::Arc;

use serde_json::{Value, json};
use toolbus::Json;
use toolbus::unstable::Contract;

use super::reader::{Field, Read, Table};
use super::{Action, COMPOSITES, Composite, RuleConfig, SourceConfig, Step, ToolConfig, ToolName, tools};
use crate::model::{Expression, Template, Vocabulary, names};

const MAX_STEPS: usize = 64;
/// A `for_each` takes this many items unless it says otherwise, and at most this many.
const ITEMS: (usize, usize) = (100, 1000);

/// What the values of one composite may refer to.
struct Scope<'a> {
    upstreams: &'a [&'a str],
    steps: Vec<&'a str>,
    /// Unless its schema allows others.
    inputs: Option<Vec<&'a str>>,
}

pub(super) fn read(top: &Table<'_>, upstreams: &[&str], rules: &[Arc<RuleConfig>]) -> Option<SourceConfig> {
    let all = top.get("composites")?;
    if upstreams.contains(&COMPOSITES) {
        top.report(all.fault("needs the name of the upstream \"composites\" for itself; rename that one"));
    }
    let mut config = SourceConfig::builtin(COMPOSITES);
    for table in top.tables("composites") {
        let name = table.own.key;
        if name.is_empty() || name.len() > names::MAX_NAME || names::sanitize(name) != name {
            table.report(table.own.fault_in_key("must have 1 to 64 of the characters A-Z, a-z, 0-9, `_` and `-`"));
        }
        table.need("description", Field::text);
        let (settings, composite) = (tools::tool(&table), composite(&table, upstreams).map(Arc::new));
        // A step may wait for a person for longer than a connection lasts.
        let mut steps = composite.iter().flat_map(|it| it.actions()).map(|(_, action)| &action.tool);
        let task = settings.task || steps.any(|tool| rules.iter().any(|rule| rule.may_hold(&tool.upstream, &tool.id)));
        drop(steps);
        config.renamed.insert(name.into());
        config.tools.insert(name.into(), Arc::new(ToolConfig { name: Some(name.into()), composite, task, ..settings }));
    }
    Some(config)
}

fn schema(field: &Field<'_>, is_input: bool) -> Read<Json> {
    let (mut schema, none) =
        (field.table().and(field.json())?.to_object().unwrap_or_default(), Json::from(json!({ "type": "object" })));
    if is_input && schema.get_str("type").is_some_and(|kind| kind != "object") {
        return Err(field.fault("must have the type \"object\", since arguments are one"));
    } else if is_input {
        schema = schema
            .clone()
            .with("type", "object")
            .with("properties", schema.remove("properties").unwrap_or(Json::EMPTY_OBJECT));
    }
    let schema = Json::from(schema);
    let compiled = if is_input { Contract::new(&schema, None) } else { Contract::new(&none, Some(&schema)) };
    compiled.map(|_| schema).map_err(|error| field.fault(&format!("cannot be used: {error}")))
}

fn composite(table: &Table<'_>, upstreams: &[&str]) -> Option<Composite> {
    let faults = table.own.around.count();
    let input = table
        .read("input", |field| schema(field, true))
        .unwrap_or(json!({ "type": "object", "properties": {} }).into());
    let declared: Value = input.decode().unwrap_or_default();
    let is_open = ["additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf"]
        .iter()
        .any(|key| declared.get(key).is_some_and(|it| it != false));
    let inputs = declared["properties"].as_object().filter(|_| !is_open && table.own.around.count() == faults);
    let tables = table.tables("steps");
    if tables.is_empty() || tables.len() > MAX_STEPS {
        table.report(table.fault(&format!(
            "needs 1 to {MAX_STEPS} `steps`, such as steps.order = {{ tool = \"orders/query_order\" }}"
        )));
        return None;
    }
    let inputs = inputs.map(|all| all.keys().map(String::as_str).collect());
    let scope = Scope { upstreams, steps: tables.iter().map(|step| step.own.key).collect(), inputs };
    let steps = Vec::from_iter(tables.iter().map(|step| scope.step(step)));
    let output = table.need("output", |field| scope.template(field, &[]));
    let behaviour = ["steps", "output", "grants"].into_iter().filter_map(|key| table.get(key));
    Some(Composite {
        name: table.own.key.into(),
        fingerprint: String::from_iter(behaviour.map(|field| hex::encode(&field.fingerprint()[..8]))),
        output_schema: table.read("output_schema", |field| schema(field, false)),
        has_own_grants: table
            .read("grants", |field| field.choice(&[("caller", false), ("own", true)]))
            .unwrap_or(false),
        steps: ordered(steps.into_iter().collect::<Option<_>>()?, &tables)?,
        output: output?,
        input,
    })
}

/// Puts each step after those that it needs, and otherwise by name, so that their place in the file
/// makes no difference to a journal.
fn ordered(steps: Vec<Step>, tables: &[Table<'_>]) -> Option<Vec<Step>> {
    let mut order = Vec::new();
    while order.len() < steps.len() {
        let left = || (0..steps.len()).filter(|index| !order.contains(index));
        let is_ready = |index: &usize| steps[*index].needs.iter().all(|need| order.contains(need));
        if let Some(next) = left().filter(is_ready).min_by_key(|index| &steps[*index].name) {
            order.push(next);
            continue;
        }
        // Each step that is left needs another one, so following those comes round.
        let mut path = Vec::from_iter(left().take(1));
        while path.iter().filter(|index| path.last() == Some(index)).count() < 2 {
            path.extend(steps[*path.last()?].needs.iter().find(|need| !order.contains(need)));
        }
        let cycle = &path[path.iter().position(|index| path.last() == Some(index))?..];
        let names = Vec::from_iter(cycle.iter().map(|index| &*steps[*index].name)).join(" needs ");
        tables[cycle[0]]
            .report(tables[cycle[0]].fault(&format!("is in a cycle: {names}; remove one of those references")));
        return None;
    }
    let (mut steps, place) =
        (Vec::from_iter(steps.into_iter().enumerate()), |index: usize| order.iter().position(|it| *it == index));
    steps.sort_by_key(|(index, _)| place(*index));
    Some(
        steps
            .into_iter()
            .map(|(_, step)| Step { needs: step.needs.iter().filter_map(|need| place(*need)).collect(), ..step })
            .collect(),
    )
}

impl Scope<'_> {
    /// `more` are the variables besides those that every expression has.
    fn template(&self, field: &Field<'_>, more: &[&str]) -> Read<Template> {
        if let Ok(table) = field.table() {
            let member = |member: Field<'_>| Ok((member.key.to_owned(), self.template(&member, more)?));
            return table.fields().map(member).collect::<Read<_>>().map(Template::Table);
        }
        if let Ok(items) = field.list() {
            return items.iter().map(|item| self.template(item, more)).collect::<Read<_>>().map(Template::List);
        }
        let members = [("steps", Some(&self.steps)), ("input", self.inputs.as_ref())];
        let vocabulary = Vocabulary {
            variables: &[&["input", "steps", "principal"], more].concat(),
            members: &Vec::from_iter(members.into_iter().filter_map(|(owner, all)| Some((owner, &all?[..])))),
            advice: |name| format!("write `input.{name}` for an argument, or \"'{name}'\" for the text"),
        };
        Expression::compile(&field.text()?, &vocabulary)
            .map(Box::new)
            .map(Template::Expression)
            .map_err(|why| field.fault(&why))
    }

    fn action(&self, table: &Table<'_>, more: &[&str]) -> Option<Action> {
        let arguments = table.read("args", |field| self.template(field, more));
        let tool = table.need("tool", |field| {
            let split = |text: &str| {
                text.split_once('/').map(|(upstream, id)| ToolName { upstream: upstream.into(), id: id.into() })
            };
            let form = "an upstream, a slash, and the upstream's own name for a tool, as in \"orders/refund\"";
            match field.parsed(form, |text| split(text).filter(|tool| !tool.id.is_empty() && !text.contains('*')))? {
                tool if tool.upstream == COMPOSITES => {
                    Err(field.fault("names a composite, which cannot be a step; repeat its steps here"))
                }
                tool => field.refers_to_upstream(&tool.upstream, self.upstreams).map(|()| tool),
            }
        })?;
        Some(Action { tool, arguments: arguments.unwrap_or(Template::Table(Vec::new())) })
    }

    fn step(&self, table: &Table<'_>) -> Option<Step> {
        let name = table.own.key;
        if !name.starts_with(|c: char| c.is_ascii_alphabetic())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            table.report(table.own.fault_in_key("must be a name that an expression can have: letters, digits and `_`"));
        }
        let item: &[&str] = if table.has("for_each") { &["item"] } else { &[] };
        let when = table.read("when", |field| field.text().and_then(|_| self.template(field, &[])));
        let list = table.read("for_each", |field| self.template(field, &[]));
        let most = table.read("max_items", |field| match field.count()? {
            _ if item.is_empty() => Err(field.fault("has no effect without `for_each`")),
            most if most > ITEMS.1 => Err(field.fault(&format!("must be at most {}", ITEMS.1))),
            most => Ok(most),
        });
        let fallback = table.read("fallback", |field| self.template(field, item));
        let compensation =
            table.read("compensate", Field::table).and_then(|table| self.action(&table, &[item, &["result"]].concat()));
        let after = table
            .each("after", |item| item.text().and_then(|name| item.refers("step", &name, &self.steps).map(|()| name)));
        let action = self.action(table, item)?;
        // A compensation may read its own step, which has run by then.
        let undoing = compensation.iter().flat_map(|it| it.arguments.steps()).filter(|other| *other != name);
        let read = [&when, &list, &fallback].into_iter().flatten().chain([&action.arguments]).flat_map(Template::steps);
        let needed = read.chain(undoing).chain(after.iter().map(String::as_str));
        let needs = needed.filter_map(|needed| self.steps.iter().position(|name| *name == needed)).collect();
        let for_each = list.map(|list| (list, most.unwrap_or(ITEMS.0)));
        Some(Step { name: name.into(), needs, when, for_each, action, fallback, compensation })
    }
}
