//! Bounds on a schema, so that a peer's cannot make validation run away.

use std::collections::HashMap;

use serde_json::Value;

const MAX_DEPTH: usize = 256;
const MAX_NODES: usize = 100_000;

/// Counts a schema as it is with its references followed, since a few that each repeat the one
/// before stand for exponentially many checks.
pub(super) fn check(schema: &Value) -> Result<(), String> {
    Walk { root: schema, sizes: HashMap::new() }.size(schema, 0).map(drop)
}

struct Walk<'a> {
    root: &'a Value,
    sizes: HashMap<&'a str, usize>,
}

impl<'a> Walk<'a> {
    fn size(&mut self, node: &'a Value, depth: usize) -> Result<usize, String> {
        if depth > MAX_DEPTH {
            return Err(format!("with its references followed, it nests deeper than {MAX_DEPTH} levels"));
        }
        let mut size = 1;
        if let Some(reference) = node.get("$ref").and_then(Value::as_str)
            && let Some(target) = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer))
        {
            if !self.sizes.contains_key(reference) {
                // A reference that is met again on the way is recursion, which the value bounds.
                self.sizes.insert(reference, 1);
                let inner = self.size(target, depth + 1)?;
                self.sizes.insert(reference, inner);
            }
            size += self.sizes[reference];
        }
        let members =
            node.as_object().into_iter().flatten().filter(|(key, _)| !matches!(key.as_str(), "$defs" | "definitions"));
        for child in members.map(|(_, value)| value).chain(node.as_array().into_iter().flatten()) {
            size += self.size(child, depth + 1)?;
            if size > MAX_NODES {
                return Err(format!("with its references followed, it has over {MAX_NODES} parts"));
            }
        }
        Ok(size)
    }
}
