//! `include`: the tables of further files, joined to those of the first.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::document::{self, Fault, Member, Node, Value};
use super::reader::{Field, Read, Table};
use super::surroundings::Surroundings;

const JOINED: [&str; 9] =
    ["upstreams", "toolsets", "endpoints", "tenants", "groups", "tools", "composites", "rules", "guards"];

pub(super) fn expand(root: &mut Node, around: &Surroundings<'_>) {
    let mut parts = Vec::new();
    let named = Table::root(root, around).ok().and_then(|top| top.get("include"));
    for field in named.iter().flat_map(Field::one_or_many) {
        let files = around.keep(files(&field)).unwrap_or_default();
        parts.extend(files.iter().filter_map(|file| around.keep(read(&field, file))));
    }
    let Value::Table(top) = &mut root.value else { return };
    for member in parts.into_iter().flat_map(members) {
        if !JOINED.contains(&&*member.key) {
            let message = format!("an included file has only {}; move this to the main file", JOINED.join(", "));
            around.report(Fault::new(member.at, message));
            continue;
        }
        match (top.iter_mut().find(|own| own.key == member.key).map(|own| &mut own.node.value), member.node.value) {
            (Some(Value::Table(own)), Value::Table(more)) => own.extend(more),
            (Some(Value::List(own)), Value::List(more)) => own.extend(more),
            (Some(_), _) => {
                let message =
                    format!("`{}` has another form in an earlier file; write both in the same form", member.key);
                around.report(Fault::new(member.at, message));
            }
            (None, value) => top.push(Member { node: Node { at: member.node.at, value }, ..member }),
        }
    }
    for table in top {
        let Value::Table(entries) = &table.node.value else { continue };
        let mut seen = HashMap::new();
        for Member { at, key, .. } in entries {
            if let Some(first) = seen.insert(key, *at) {
                let (key, first) = (key.escape_debug(), around.locate(first));
                around.report(Fault::new(*at, format!("`{}.{key}` is also at {first}; keep one", table.key)));
            }
        }
    }
}

fn members(node: Node) -> Vec<Member> {
    if let Value::Table(members) = node.value { members } else { Vec::new() }
}

/// Hidden files are an editor's or Kubernetes' own.
fn files(field: &Field<'_>) -> Read<Vec<PathBuf>> {
    let path = field.path()?;
    field.around.stamps.borrow_mut().add(&path);
    if path.is_file() {
        return Ok(vec![path]);
    }
    let listed = std::fs::read_dir(&path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let stand_ins = field.around.past.stand_ins.keys();
    let mut files = BTreeSet::from_iter(stand_ins.filter(|it| **it == path || it.parent() == Some(&path)).cloned());
    let mut listed: Vec<PathBuf> = match listed {
        Ok(listed) => listed,
        Err(error) => {
            field.around.stamps.borrow_mut().note_failure(&error);
            field.around.lost.borrow_mut().push(path.clone());
            let unreadable = || field.fault(&format!("cannot be read ({error}); name a folder or a file"));
            (!files.is_empty()).then(Vec::new).ok_or_else(unreadable)?
        }
    };
    listed.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".toml") && !name.starts_with('.')
    });
    files.extend(listed);
    Ok(files.into_iter().collect())
}

fn read(field: &Field<'_>, file: &Path) -> Read<Node> {
    let unreadable = |error| field.fault(&format!("has {}, which cannot be read as UTF-8 ({error})", file.display()));
    let text = match field.around.past.stand_ins.get(file) {
        Some(Some(last_good)) => Ok(last_good.clone()),
        Some(None) => return Ok(Node { at: 0, value: Value::Null }),
        None => field.around.read_text(file).map(Arc::from),
    };
    field.around.included.borrow_mut().insert(file.into(), text.as_ref().ok().cloned());
    match field.around.add(file, &text.map_err(unreadable)?) {
        (text, start) if text.trim().is_empty() => {
            Err(Fault::new(start, "the file is empty, as if it were half written; delete it, or add a comment"))
        }
        (text, start) => document::toml(text, start),
    }
}
