//! Prompts, and completion of their arguments and of template variables.

use std::collections::BTreeMap;

use super::{CacheScope, Content, Icon, Map, Role, tagged_enum, wire_struct};

wire_struct! {
    /// A prompt's declaration.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{Prompt, PromptArgument};
    /// let prompt = Prompt::new("summary").title("Summary").arguments([PromptArgument::new("language")]);
    /// assert_eq!(json!(prompt)["arguments"], json!([{ "name": "language" }]));
    /// ```
    Prompt {
        /// The name that requests use.
        name: String,
    } optional {
        /// A name for people.
        title: String,
        /// What it is for.
        description: String,
        /// What the user fills in.
        arguments: Vec<PromptArgument>,
        /// Its icons.
        icons: Vec<Icon>,
        /// Metadata.
        meta as "_meta": Map,
    }
}

wire_struct! {
    /// An argument of a prompt. Its value is a string.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::PromptArgument;
    /// let language = PromptArgument::new("language").required(true);
    /// assert_eq!(json!(language), json!({ "name": "language", "required": true }));
    /// ```
    PromptArgument {
        /// The name that requests use.
        name: String,
    } optional {
        /// A name for people.
        title: String,
        /// What it means.
        description: String,
        /// Whether it must be given.
        required: bool,
    }
}

wire_struct! {
    /// One message of a prompt.
    ///
    /// ```
    /// # use toolbus_protocol::types::{PromptMessage, Role};
    /// let message = PromptMessage::user("Where is my order?");
    /// assert_eq!(message.role, Role::User);
    /// assert_eq!(message.content.as_text(), Some("Where is my order?"));
    /// ```
    PromptMessage {
        /// Who says it.
        role: Role,
        /// What is said.
        content: Content,
    } optional {}
}

impl PromptMessage {
    /// A message from the user.
    pub fn user(content: impl Into<Content>) -> Self {
        Self::new(Role::User, content.into())
    }

    /// A message from the model.
    pub fn assistant(content: impl Into<Content>) -> Self {
        Self::new(Role::Assistant, content.into())
    }
}

wire_struct! {
    /// The result of `prompts/get`.
    ///
    /// ```
    /// # use toolbus_protocol::types::{GetPromptResult, PromptMessage, Role};
    /// let result = GetPromptResult::new([PromptMessage::user("Help me."), PromptMessage::assistant("With what?")]);
    /// assert_eq!(result.messages[1].role, Role::Assistant);
    /// ```
    GetPromptResult {
        /// The conversation to start from.
        messages: Vec<PromptMessage>,
    } optional {
        /// What it is for.
        description: String,
        /// Metadata.
        meta as "_meta": Map,
    }
}

wire_struct! {
    /// One page of prompts.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ListPromptsResult, Prompt};
    /// let page = ListPromptsResult::new([Prompt::new("summary")]).next_cursor("2");
    /// assert_eq!(json!(page), json!({ "prompts": [{ "name": "summary" }], "nextCursor": "2" }));
    /// ```
    ListPromptsResult {
        /// The prompts.
        prompts: Vec<Prompt>,
    } optional {
        /// Where the next page starts.
        next_cursor: String,
        /// How long the page stays fresh, in milliseconds.
        ttl_ms: i64,
        /// Who may share it.
        cache_scope: CacheScope,
    }
}

tagged_enum! {
    /// What a completion is for.
    ///
    /// ```
    /// # use toolbus_protocol::types::Reference;
    /// let reference: Reference = serde_json::from_str(r#"{"type": "ref/prompt", "name": "summary"}"#)?;
    /// assert!(matches!(reference, Reference::Prompt(prompt) if prompt.name == "summary"));
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    Reference {
        /// A prompt.
        Prompt(PromptReference) = "ref/prompt",
        /// A resource template.
        Template(TemplateReference) = "ref/resource",
    }
}

wire_struct! {
    /// Names a prompt.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{PromptReference, Reference};
    /// let reference = Reference::from(PromptReference::new("summary"));
    /// assert_eq!(json!(reference), json!({ "type": "ref/prompt", "name": "summary" }));
    /// ```
    PromptReference {
        /// The prompt's name.
        name: String,
    } optional {}
}

wire_struct! {
    /// Names a resource template.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{Reference, TemplateReference};
    /// let reference = Reference::from(TemplateReference::new("notes://{number}"));
    /// assert_eq!(json!(reference), json!({ "type": "ref/resource", "uri": "notes://{number}" }));
    /// ```
    TemplateReference {
        /// The template, as it is declared.
        uri: String,
    } optional {}
}

wire_struct! {
    /// The params of `completion/complete`.
    ///
    /// ```
    /// # use toolbus_protocol::types::CompleteParams;
    /// let params = CompleteParams::prompt("summary", "language", "Fr");
    /// assert_eq!(params.argument.name, "language");
    /// assert_eq!(params.argument.value, "Fr");
    /// ```
    CompleteParams {
        /// The prompt or template.
        reference as "ref": Reference,
        /// The argument being typed.
        argument: CompleteArgument,
    } optional {
        /// What the user has already filled in.
        context: CompleteContext,
    }
}

impl CompleteParams {
    /// Asks about an argument of a prompt.
    pub fn prompt(name: &str, argument: &str, typed: &str) -> Self {
        Self::new(Reference::from(PromptReference::new(name)), CompleteArgument::new(argument, typed))
    }

    /// Asks about a variable of a resource template.
    pub fn template(template: &str, variable: &str, typed: &str) -> Self {
        Self::new(Reference::from(TemplateReference::new(template)), CompleteArgument::new(variable, typed))
    }
}

wire_struct! {
    /// An argument that is being typed.
    ///
    /// ```
    /// # use toolbus_protocol::types::CompleteArgument;
    /// let typed = CompleteArgument::new("language", "Fr");
    /// let found = ["English", "French"].into_iter().find(|language| language.starts_with(&typed.value));
    /// assert_eq!(found, Some("French"));
    /// ```
    CompleteArgument {
        /// Its name.
        name: String,
        /// The text so far.
        value: String,
    } optional {}
}

wire_struct! {
    /// What a completion may depend on.
    ///
    /// ```
    /// # use std::collections::BTreeMap;
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{CompleteContext, CompleteParams};
    /// let filled = CompleteContext::new().arguments(BTreeMap::from([("country".to_owned(), "FR".to_owned())]));
    /// let params = CompleteParams::template("shops://{country}/{city}", "city", "Ly").context(filled);
    /// assert_eq!(json!(params)["context"]["arguments"]["country"], "FR");
    /// ```
    #[derive(Default)]
    CompleteContext {} optional {
        /// The other arguments, by name.
        arguments: BTreeMap<String, String>,
    }
}

wire_struct! {
    /// The result of `completion/complete`.
    ///
    /// ```
    /// # use toolbus_protocol::types::CompleteResult;
    /// let result: CompleteResult = serde_json::from_str(r#"{"completion": {"values": ["French"]}}"#)?;
    /// assert_eq!(result.completion.values, ["French"]);
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    CompleteResult {
        /// The suggestions.
        completion: Completion,
    } optional {}
}

wire_struct! {
    /// Suggested values.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::Completion;
    /// let first = Completion::new(["Lyon", "Lille"]).total(14).has_more(true);
    /// assert_eq!(json!(first), json!({ "values": ["Lyon", "Lille"], "total": 14, "hasMore": true }));
    /// ```
    #[derive(Default)]
    Completion {
        /// At most 100, best first.
        values: Vec<String>,
    } optional {
        /// How many there are in all.
        total: u64,
        /// Whether there are more than these.
        has_more: bool,
    }
}
