//! Prompts, and completion of their arguments and of template variables.

use std::collections::BTreeMap;

use super::{CacheScope, Content, Icon, Map, Role, tagged_enum, wire_struct};

wire_struct! {
    /// A prompt's declaration.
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
    Reference {
        /// A prompt.
        Prompt(PromptReference) = "ref/prompt",
        /// A resource template.
        Template(TemplateReference) = "ref/resource",
    }
}

wire_struct! {
    /// Names a prompt.
    PromptReference {
        /// The prompt's name.
        name: String,
    } optional {}
}

wire_struct! {
    /// Names a resource template.
    TemplateReference {
        /// The template, as it is declared.
        uri: String,
    } optional {}
}

wire_struct! {
    /// The params of `completion/complete`.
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
    CompleteArgument {
        /// Its name.
        name: String,
        /// The text so far.
        value: String,
    } optional {}
}

wire_struct! {
    /// What a completion may depend on.
    #[derive(Default)]
    CompleteContext {} optional {
        /// The other arguments, by name.
        arguments: BTreeMap<String, String>,
    }
}

wire_struct! {
    /// The result of `completion/complete`.
    CompleteResult {
        /// The suggestions.
        completion: Completion,
    } optional {}
}

wire_struct! {
    /// Suggested values.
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
