//! A tool's schemas. The official TypeScript client compiles each output schema of a list, and refuses the list if
//! one does not compile.

use serde_json::json;
use toolbus_protocol::{Json, Object};

use super::messages::is_empty_array;
use crate::schema::{Validator, walk};
use crate::{Error, Result};

/// Arguments are always an object, so saying so changes nothing but satisfies strict clients.
pub(super) fn input(declared: Option<&Json>) -> Result<Json> {
    let declared = declared.filter(|schema| !is_empty_array(schema) && **schema != Json::TRUE);
    let schema = walk::rewrite(declared.unwrap_or(&Json::EMPTY_OBJECT), &mut mend).to_object();
    let mut schema = schema.map_err(|_| Error::msg("its input schema is not an object"))?;
    let types = schema.get("type").map(|given| given.to_array().unwrap_or(vec![given.clone()]));
    if types.is_some_and(|types| !types.contains(&"object".into())) {
        return Err(Error::msg("its input schema does not have the type \"object\""));
    }
    schema.set("type", "object");
    match schema.get("required") {
        Some(name) if name.as_str().is_some() => schema.set("required", Json::from_iter([name.clone()])),
        Some(names) if names.decode::<Vec<String>>().is_err() => {
            return Err(Error::msg("its `required` is not a list of names"));
        }
        _ => {}
    }
    let is_schema = |property: &Json| property.is_object() || property.decode::<bool>().is_ok();
    match schema.get("properties").map(Json::to_object) {
        Some(Err(_)) => return Err(Error::msg("its `properties` are not an object")),
        // The server is left to check what it may have meant.
        Some(Ok(mut all)) if !all.iter().all(|(_, property)| is_schema(property)) => {
            all.iter_mut().filter(|(_, it)| !is_schema(it)).for_each(|(_, it)| *it = Json::EMPTY_OBJECT);
            schema.set("properties", all);
        }
        _ => {}
    }
    Ok(schema.into())
}

/// The error says why some client could not compile it.
pub(super) fn output(declared: &Json) -> Result<Json, String> {
    let mut root = declared.to_object().map_err(|_| "it is not an object")?;
    // That client keeps schemas by their ids, and those of two servers may be the same.
    for key in ["$id", "id", "nullable"] {
        root.remove(key);
    }
    let mut fault = None;
    let schema = walk::rewrite(&root.into(), &mut |schema| {
        mend(schema);
        walk::spell_out_nullable(schema);
        fault = fault.take().or_else(|| unportable(schema));
    });
    fault.map_or_else(
        || Validator::compile(&schema).map(|_| schema).map_err(|why| format!("it does not compile: {why}")),
        Err,
    )
}

fn mend(schema: &mut Object) {
    schema.retain(|key, value| match key {
        "const" | "default" => true,
        // Draft 3 says this on the property. No client reads it there.
        "required" if value.decode::<bool>().is_ok() => false,
        _ => !value.is_null(),
    });
    for (_, all) in schema.iter_mut().filter(|(key, _)| walk::MAPS.contains(key)) {
        let is_blank = |schema: &Json| schema.is_null() || is_empty_array(schema);
        match all.to_object() {
            Ok(mut named) if named.iter().any(|(_, schema)| is_blank(schema)) => {
                named.iter_mut().filter(|(_, it)| is_blank(it)).for_each(|(_, it)| *it = Json::EMPTY_OBJECT);
                *all = named.into();
            }
            Err(_) if is_empty_array(all) => *all = json!({}).into(),
            _ => {}
        }
    }
}

fn unportable(schema: &Object) -> Option<String> {
    if let Some(key) = ["id", "$id", "$async"].into_iter().find(|key| schema.get(key).is_some()) {
        return Some(format!("a part of it has `{key}`"));
    }
    let is_flag = |key: &&str| schema.get(key).is_some_and(|bound| bound.decode::<bool>().is_ok());
    if let Some(key) = ["exclusiveMinimum", "exclusiveMaximum"].into_iter().find(is_flag) {
        return Some(format!("its `{key}` is not a number"));
    }
    if schema.get("enum").is_some_and(is_empty_array) {
        return Some("it has an empty `enum`".into());
    }
    // Such a reference needs an id, or a download.
    if let Some(target) = schema.get_str("$ref").filter(|target| !target.starts_with('#')) {
        return Some(format!("it refers to {target:.100?}, which is outside it"));
    }
    let named = schema.get("patternProperties").and_then(|all| all.to_object().ok()).unwrap_or_default();
    let own = schema.get_str("pattern");
    let mut patterns = named.iter().map(|(pattern, _)| pattern).chain(own.as_deref());
    let foreign = patterns.find(|pattern| pattern.len() > 4096 || regress::Regex::with_flags(pattern, "u").is_err())?;
    Some(format!("JavaScript cannot read its pattern {foreign:.100?}"))
}
