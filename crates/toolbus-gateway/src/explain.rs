//! `toolbus explain`: the checks of a call, with their reasons and without the call.

use toolbus::{Json, Method, Object, Principal, Request, Result, Snapshot};

use crate::caller::Caller;
use crate::catalog::Kind;
use crate::policy::Refusal;

use crate::{Config, Gateway, call};

/// Why a call would be allowed or refused.
#[derive(Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// What was found on the way, in order.
    pub steps: Vec<String>,
    /// If the call would be refused: why, and what its caller would be told.
    pub refusal: Option<(String, String)>,
}

/// Runs every check on a call of `tool` except the counts of a running gateway's limits. It starts
/// the upstreams that may have the tool, to read its declaration, and calls none.
///
/// A principal without a tenant is placed by their claims. Arguments are an object.
pub async fn explain(
    mut config: Config,
    mut principal: Option<Principal>,
    tool: &str,
    arguments: Json,
) -> Result<Explanation> {
    if let Some(tenants) = &config.tenants {
        principal = principal.map(|principal| tenants.place(principal));
        if let Some(caller) = &mut principal
            && let Some(holder) = caller.tenant().map(|tenant| tenants.visitor("", tenant)).transpose()?
            // Without claims it is the holder of a key.
            && caller.claims().is_empty()
        {
            *caller = caller.clone().with_scopes(holder.scopes());
        }
    }
    config.narrow_to(tool);
    let gateway = Gateway::start_quietly(config).await?;
    let (caller, mut steps) = (gateway.shared.caller(principal.as_ref()), Vec::new());
    let snapshot = principal.into_iter().fold(Snapshot::default(), Snapshot::with_principal);
    let request =
        Request::new(Method::CallTool, Object::new().with("name", tool).with("arguments", arguments), snapshot.into());
    let outcome = check(&caller, tool, request, &mut steps).await;
    gateway.stop().await;
    Ok(Explanation { steps, refusal: outcome.err().map(|Refusal { reason, error }| (reason, format!("{error:#}"))) })
}

async fn check(caller: &Caller, tool: &str, mut request: Request, steps: &mut Vec<String>) -> Result<(), Refusal> {
    steps.push(match (caller.principal(), caller.tenant()) {
        (Some(principal), Some(tenant)) => {
            format!("the caller is {:?} of the tenant {:?}", principal.subject(), tenant.name)
        }
        _ if caller.generation.config.tenants.is_none() => "there are no tenants, so every tool is granted".into(),
        _ => "the caller is in no tenant; name one with --tenant, or give --claims that lead to one".into(),
    });
    steps.extend(caller.principal().map(|it| format!("their scopes are {:?}", Vec::from_iter(it.scopes()))));
    let found = caller.find(Kind::Tool, tool).await?;
    let (upstream, id) = (&found.upstream, &found.item.entry.id);
    steps.push(format!("the tool is {id:?} of {upstream}, variant {:?}", upstream.variant(caller.principal()).name));
    let grant = caller.tenant().and_then(|tenant| tenant.grant(Kind::Tool, upstream.name(), id));
    steps.extend(grant.map(|(toolset, pattern)| format!("the toolset {:?} grants it with {pattern}", toolset.name)));
    steps.extend(caller.charges(Some(&found)).iter().map(ToString::to_string));
    let mut judge = caller.judge();
    judge.minutes = Some(Vec::new());
    let outcome = call::admit(&mut judge, &found, &mut request);
    steps.extend(judge.minutes.into_iter().flatten());
    let demands = outcome?;
    steps.extend(demands.confirm.then(|| "the caller is asked to confirm it first".into()));
    steps.extend(
        demands.roles.iter().map(|role| format!("it is held until someone else with the role {role:?} approves it")),
    );
    steps.extend(
        found.item.composite().map(|_| "each of its steps is checked as a call of its own, when it runs".into()),
    );
    Ok(())
}
