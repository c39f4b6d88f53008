//! Tools made of other tools.
//!
//! A composite is listed by an upstream of the gateway's own, so that grants, rules and limits treat it
//! as any tool. Each round `run`s it from its `journal`, and each step takes the path of any call.

mod declare;
mod journal;
mod run;
mod step;
mod template;

use std::collections::BTreeSet;

use toolbus::toolkit::Access;
use toolbus::{Json, Object, Result};

pub(crate) use self::declare::declarations;
pub(crate) use self::run::run;
pub(crate) use self::step::StepCall;
pub(crate) use self::template::Template;
use crate::caller::Caller;

/// The upstream that has them.
pub(crate) const COMPOSITES: &str = "composites";

pub(crate) struct Composite {
    pub name: String,
    /// Of its settings. A call does not go on under other ones.
    pub fingerprint: String,
    pub input: Json,
    pub output_schema: Option<Json>,
    /// Each comes after all that it needs.
    pub steps: Vec<Step>,
    pub output: Template,
    pub has_own_grants: bool,
}

pub(crate) struct Step {
    pub name: String,
    /// The indexes of the steps that must have finished.
    pub needs: Vec<usize>,
    pub when: Option<Template>,
    /// The list, and the most items that it may have.
    pub for_each: Option<(Template, usize)>,
    pub action: Action,
    pub fallback: Option<Template>,
    pub compensation: Option<Action>,
}

pub(crate) struct Action {
    pub tool: ToolName,
    pub arguments: Template,
}

/// A tool by its upstream's own name for it.
#[derive(Clone)]
pub(crate) struct ToolName {
    pub upstream: String,
    pub id: String,
}

impl std::fmt::Display for ToolName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.upstream, self.id)
    }
}

impl Composite {
    pub fn actions(&self) -> impl Iterator<Item = (&Step, &Action)> {
        self.steps
            .iter()
            .flat_map(|step| [&step.action].into_iter().chain(&step.compensation).map(move |action| (step, action)))
    }

    /// Asks in one challenge for the scopes of all the steps that it cannot do without, before any has run.
    pub async fn check_scopes(&self, caller: &Caller) -> Result<()> {
        let mut needed = BTreeSet::new();
        for step in self.steps.iter().filter(|step| step.when.is_none() && step.fallback.is_none()) {
            if let Ok(found) = caller.look_up_step(&step.action.tool, self.has_own_grants).await {
                needed.extend(found.item.access.scopes().iter().cloned());
            }
        }
        needed.iter().fold(Access::default(), |all, scope| all.scope(scope)).check_scopes(caller.principal())
    }

    fn declaration(&self) -> Object {
        let tool = Object::new().with("name", &*self.name).with("inputSchema", self.input.clone());
        self.output_schema.iter().fold(tool, |tool, schema| tool.with("outputSchema", schema.clone()))
    }
}
