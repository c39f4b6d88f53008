//! Changes to a tool's declaration that leave its code alone.

use std::collections::BTreeMap;

use serde::Deserialize;
use toolbus_protocol::types::{Icon, Map};
use toolbus_protocol::{Json, Object};

use super::ToolDef;
use crate::{Error, ErrorKind, Result};

/// The keywords that an amendment may set on an argument. None changes its type.
const KEYWORDS: &[&str] = &[
    "description",
    "title",
    "examples",
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
];

/// Overrides parts of a tool's declaration. What is `None` or empty stays as the code has it.
///
/// ```
/// # use toolbus_core::server::{Amendment, Items};
/// let mut off = Amendment::default();
/// off.enabled = Some(false);
/// let items = Items::new().amend("refund", off);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Amendment {
    /// With `false`, the tool is neither listed nor callable.
    pub enabled: Option<bool>,
    /// The name for people.
    pub title: Option<String>,
    /// What the model reads.
    pub description: Option<String>,
    /// The icons.
    pub icons: Option<Vec<Icon>>,
    /// JSON Schema keywords, such as `maximum` or `description`, by argument.
    pub arguments: BTreeMap<String, Map>,
}

impl Amendment {
    pub(super) fn apply(&self, mut tool: ToolDef) -> Result<ToolDef> {
        let declared = &mut tool.declared;
        tool.enabled = self.enabled.unwrap_or(tool.enabled);
        declared.title = self.title.clone().or(declared.title.take());
        declared.description = self.description.clone().or(declared.description.take());
        declared.icons = self.icons.clone().or(declared.icons.take());
        if self.arguments.is_empty() {
            return Ok(tool);
        }
        let schema = declared.input_schema.to_object()?;
        let mut properties = schema.get("properties").unwrap_or(&Json::EMPTY_OBJECT).to_object()?;
        for (name, keywords) in &self.arguments {
            let property = properties.get(name).map(|property| property.to_object().unwrap_or_else(|_| Object::new()));
            let mut property = property.ok_or_else(|| {
                let known = properties.iter().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
                Error::new(ErrorKind::Setup, format!("it has no argument {name:?}; its arguments are: {known}"))
            })?;
            for (keyword, value) in keywords {
                if !KEYWORDS.contains(&keyword.as_str()) {
                    let message =
                        format!("{keyword:?} cannot be set on an argument; use one of: {}", KEYWORDS.join(", "));
                    return Err(Error::new(ErrorKind::Setup, message));
                }
                property.set(keyword.clone(), value.clone());
            }
            properties.set(name.clone(), property);
        }
        declared.input_schema = schema.with("properties", properties).into();
        Ok(tool)
    }
}
