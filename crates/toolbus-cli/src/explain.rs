//! `toolbus explain`.

use std::path::PathBuf;

use toolbus::types::Map;
use toolbus::{Error, Json, Principal, Result, serde_json};
use toolbus_gateway::Config;

use crate::terminal::print;

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if the call would be refused. Examples:
  toolbus explain orders__refund '{\"amount\": 900}' --tenant acme
  toolbus explain orders__refund --claims '{\"groups\": [\"support\"]}' --scope orders:write")]
pub(crate) struct Explain {
    /// The tool's name as callers see it
    tool: String,
    /// Its arguments, as a JSON object
    #[arg(default_value = "{}", value_parser = arguments)]
    arguments: Json,
    /// The config
    #[arg(long, default_value = "toolbus.toml")]
    file: PathBuf,
    /// The caller's tenant [default: the one that --claims lead to]
    #[arg(long)]
    tenant: Option<String>,
    /// The caller's id: the `sub` of a token, or the name of a key
    #[arg(long)]
    subject: Option<String>,
    /// A scope that the caller has; may be repeated
    #[arg(long)]
    scope: Vec<String>,
    /// The claims of the caller's token, as a JSON object
    #[arg(long, value_parser = claims)]
    claims: Option<Map>,
}

fn claims(text: &str) -> Result<Map, String> {
    serde_json::from_str(text).map_err(|error| format!("it must be a JSON object, such as '{{\"id\": 7}}' ({error})"))
}

fn arguments(text: &str) -> Result<Json, String> {
    claims(text).and_then(|_| text.trim().parse().map_err(|error| format!("{error}")))
}

impl Explain {
    fn principal(&self) -> Option<Principal> {
        let claims = self.claims.clone().unwrap_or_default();
        let claim = |name| claims.get(name).and_then(|value| value.as_str());
        let is_named =
            self.tenant.is_some() || self.subject.is_some() || self.claims.is_some() || !self.scope.is_empty();
        let mut principal = Principal::new(self.subject.as_deref().or(claim("sub")).unwrap_or("someone"));
        principal = claim("iss").into_iter().fold(principal, Principal::issued_by);
        principal = self.tenant.as_deref().into_iter().fold(principal, Principal::in_tenant);
        let scopes = self.scope.iter().map(String::as_str).chain(claim("scope")).flat_map(str::split_whitespace);
        is_named.then(|| principal.with_scopes(scopes).with_claims(claims.clone()))
    }

    pub async fn run(self) -> Result<()> {
        let (config, principal) = (Config::load(&self.file)?, self.principal());
        let explanation = toolbus_gateway::explain(config, principal, &self.tool, self.arguments).await?;
        explanation.steps.iter().for_each(|step| print(&format!("- {step}")));
        let Some((reason, told)) = explanation.refusal else {
            print("Allowed.");
            return Ok(());
        };
        print(&format!("Refused: {reason}\nThe caller is told: {told}"));
        Err(Error::msg("the call would be refused"))
    }
}
