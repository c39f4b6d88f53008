//! What the config says about who may do what. Nothing here knows of connections.

mod condition;
mod lint;
mod meters;
mod patterns;
mod rules;
mod spelling;
mod tenants;

use toolbus::Error;

pub(crate) use self::condition::{Condition, Expression, Facts};
pub(crate) use self::lint::Vocabulary;
pub(crate) use self::meters::{Allowance, Charge, Due, Meters, Permit, Rate};
pub(crate) use self::patterns::{Glob, Pattern, Patterns};
pub(crate) use self::rules::{Demands, Effect, Judge, Rule};
pub(crate) use self::spelling::{Spellings, check_params, fold};
pub(crate) use self::tenants::{KeyDigest, Tenant, Tenants, Toolset};

/// Why a request does not reach an upstream.
pub(crate) struct Refusal {
    /// For the operator. It quotes no argument.
    pub reason: String,
    /// For the caller, who may be told less.
    pub error: Error,
}

impl Refusal {
    pub fn new(reason: impl Into<String>, error: Error) -> Self {
        Self { reason: reason.into(), error }
    }

    /// For an error that may quote the arguments.
    pub fn misfit(error: Error) -> Self {
        Self::new("the arguments do not fit the tool's schema", error)
    }

    /// For an error that is fit for both.
    pub fn plain(error: Error) -> Self {
        Self::new(error.to_string(), error)
    }
}
