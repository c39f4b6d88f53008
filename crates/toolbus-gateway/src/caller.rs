//! What exists for one caller under one config. Every list, call and notification asks here.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};
use toolbus::{Error, Payload, Principal};

use crate::catalog::{Item, Kind, Offer, View, digest, discovery};
use crate::composite::ToolName;
use crate::config::Per;
use crate::generation::Generation;
use crate::policy::{Charge, Judge, Refusal, Tenant};
use crate::upstream::Upstream;

/// A misspelled name is compared with at most this many.
const MAX_SUGGESTIONS: usize = 2000;
/// The most of `startup_wait` that a handshake spends. The official Python client takes a server that
/// is silent for 10 s for a legacy one.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Caller {
    pub generation: Arc<Generation>,
    principal: Option<Principal>,
    tenant: Option<usize>,
    /// Whether no toolset limits them.
    is_unbounded: bool,
}

/// An item that a caller sees, and the upstream that serves it to them.
pub(crate) struct Found {
    pub upstream: Arc<Upstream>,
    pub item: Arc<Item>,
}

/// Why a name leads nowhere.
pub(crate) enum Missing {
    /// With the reason for the operator, unless it does not exist at all.
    Unseen(Option<String>),
    Withheld(&'static str),
}

/// Whether a request waits for upstreams that are starting, so as not to see half a catalog.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    Wait,
    None,
}

impl Caller {
    pub fn new(generation: Arc<Generation>, principal: Option<&Principal>) -> Self {
        let tenants = generation.config.tenants.as_ref();
        let tenant = tenants.zip(principal.and_then(Principal::tenant)).and_then(|(all, name)| all.position(name));
        Self { is_unbounded: tenants.is_none(), generation, principal: principal.cloned(), tenant }
    }

    /// For an operator's look at the whole catalog.
    pub fn granted_everything(self) -> Self {
        Self { is_unbounded: true, ..self }
    }

    pub fn principal(&self) -> Option<&Principal> {
        self.principal.as_ref()
    }

    pub fn tenant(&self) -> Option<&Tenant> {
        Some(&self.generation.config.tenants.as_ref()?.all[self.tenant?])
    }

    pub fn searches(&self) -> bool {
        self.tenant().map_or(self.generation.config.search && self.is_unbounded, |tenant| tenant.search)
    }

    pub fn judge(&self) -> Judge<'_> {
        Judge::new(&self.generation.config.rules, self.principal())
    }

    /// The upstream with this index, in the form that the caller's tenant has.
    pub fn upstream(&self, index: usize) -> &Arc<Upstream> {
        let own = self.tenant.and_then(|tenant| self.generation.own[tenant].get(&index));
        own.unwrap_or(&self.generation.upstreams[index])
    }

    /// Whether anything of this kind and upstream may be theirs. If not, it is never contacted for them.
    pub fn reaches(&self, kind: Kind, upstream: &Upstream) -> bool {
        let is_granted = self.tenant().map_or(self.is_unbounded, |tenant| tenant.reaches(kind, upstream.name()));
        is_granted && upstream.config.access.shows(self.principal())
    }

    /// Whether a toolset covers the item that the upstream knows as `id`.
    pub fn is_granted(&self, kind: Kind, upstream: &Upstream, id: &str) -> bool {
        self.tenant().map_or(self.is_unbounded, |tenant| tenant.grant(kind, upstream.name(), id).is_some())
    }

    /// Why a tool that is granted is still not for this principal.
    fn objection(&self, judge: &mut Judge<'_>, upstream: &Upstream, item: &Item) -> Option<String> {
        match item.access.shows(self.principal()) {
            true => judge.hides(upstream.name(), item),
            false => Some("the caller lacks the `claims` that the tool demands".into()),
        }
    }

    pub async fn offer(&self, index: usize, patience: Patience) -> Option<Arc<Offer>> {
        let upstream = self.upstream(index);
        let variant = upstream.variant(self.principal());
        if patience == Patience::Wait {
            variant.settled().await;
        }
        upstream.offer(variant, self.principal()).await
    }

    /// The upstreams that may have a tool or prompt of this name, in the order of their claims to it.
    fn candidates<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (usize, &'a Arc<Upstream>)> {
        self.generation.upstreams.iter().enumerate().filter(move |(_, upstream)| upstream.config.may_have(name))
    }

    /// A tool or a prompt. One that is not theirs gives the error of one that does not exist.
    pub async fn find(&self, kind: Kind, name: &str) -> Result<Found, Refusal> {
        match self.look_up(kind, name).await {
            Ok(found) => Ok(found),
            Err(missing) => Err(self.refusal(kind, name, missing).await),
        }
    }

    /// The cheap half of [`Caller::find`].
    pub async fn look_up(&self, kind: Kind, name: &str) -> Result<Found, Missing> {
        let (mut reason, mut withheld) = (None, None);
        for (index, upstream) in self.candidates(name) {
            if !self.reaches(kind, upstream) {
                reason = reason.or_else(|| Some(self.why_unreached(kind, upstream)));
                continue;
            }
            let offer = self.offer(index, Patience::Wait).await;
            let Some(item) = offer.as_ref().and_then(|offer| offer.named(kind, name)) else { continue };
            let objection = match self.is_granted(kind, upstream, &item.entry.id) {
                true if kind == Kind::Tool => self.objection(&mut self.judge(), upstream, item),
                true => None,
                false => Some(format!(
                    "no toolset of the tenant grants {:?}",
                    format!("{}/{}", upstream.name(), item.entry.id)
                )),
            };
            match objection {
                None if item.withheld.is_some() => withheld = item.withheld,
                None => return Ok(Found { upstream: self.upstream(index).clone(), item: item.clone() }),
                Some(_) => reason = objection,
            }
        }
        Err(withheld.map_or(Missing::Unseen(reason), Missing::Withheld))
    }

    fn position(&self, upstream: &str) -> Option<usize> {
        self.generation.upstreams.iter().position(|it| **it.name() == *upstream)
    }

    /// [`Caller::look_up`] for a composite's step. With its own grants, only the toolsets are passed over.
    pub async fn look_up_step(&self, tool: &ToolName, has_own_grants: bool) -> Result<Found, Missing> {
        let index = self.position(&tool.upstream).ok_or(Missing::Unseen(None))?;
        let upstream = self.upstream(index);
        if !upstream.config.access.shows(self.principal()) {
            return Err(Missing::Unseen(Some(format!("the caller lacks the `claims` that {upstream} demands"))));
        }
        if !has_own_grants && !self.is_granted(Kind::Tool, upstream, &tool.id) {
            return Err(Missing::Unseen(Some(format!("no toolset of the tenant grants {:?}", tool.to_string()))));
        }
        let offer = self.offer(index, Patience::Wait).await;
        let item = offer.as_ref().and_then(|offer| offer.tool(&tool.id)).ok_or(Missing::Unseen(None))?;
        match (self.objection(&mut self.judge(), upstream, item), item.withheld) {
            (Some(reason), _) => Err(Missing::Unseen(Some(reason))),
            (None, Some(why)) => Err(Missing::Withheld(why)),
            (None, None) => Ok(Found { upstream: upstream.clone(), item: item.clone() }),
        }
    }

    /// Also says whether the tool may only be missing since its upstream is not up.
    pub fn step_refusal(&self, tool: &ToolName, missing: Missing) -> (Refusal, bool) {
        let is_up = |index| self.upstream(index).variant(self.principal()).is_up_for(self.principal());
        let is_away = matches!(missing, Missing::Unseen(None)) && !self.position(&tool.upstream).is_some_and(is_up);
        let (reason, told) = match missing {
            Missing::Unseen(Some(reason)) => {
                (reason, "its tool is not one that you may use; ask the gateway's operator")
            }
            Missing::Withheld(why) => (format!("it {why}"), "its tool is withheld; tell the gateway's operator"),
            _ if is_away => ("its upstream is not up".into(), "its tool's upstream is not up; try again later"),
            _ => ("there is no such tool".into(), "its tool does not exist; tell the gateway's operator"),
        };
        (Refusal::new(reason, Error::msg(told)), is_away)
    }

    pub async fn refusal(&self, kind: Kind, name: &str, missing: Missing) -> Refusal {
        let reason = match missing {
            Missing::Unseen(reason) => reason,
            Missing::Withheld(why) => {
                let error =
                    Error::msg(format!("the tool {name:?} {why}, and is withheld; tell the gateway's operator"));
                return Refusal::new(format!("it {why}"), error);
            }
        };
        let view = self.view(kind, Patience::None).await;
        let is_near = |other: &&str| {
            name.len() <= 2 * other.len() && (view.items.len() <= MAX_SUGGESTIONS || other.get(..4) == name.get(..4))
        };
        let known = view.items.iter().map(|(_, item)| &*item.exposed).filter(is_near).take(MAX_SUGGESTIONS);
        let error = Error::unknown_name(kind.noun(), name, known);
        match self.absentee(kind, name) {
            Some(upstream) => {
                let down = format!("{upstream} is not up, and may have it");
                let error = error.context(format!("{down} (the gateway's log has the details)"));
                Refusal::new(reason.unwrap_or(down), error)
            }
            None => Refusal::new(reason.unwrap_or_else(|| format!("there is no such {}", kind.noun())), error),
        }
    }

    /// An upstream that may have an item of this name, and is not up.
    pub fn absentee<'a>(&'a self, kind: Kind, name: &'a str) -> Option<&'a Arc<Upstream>> {
        let is_down = |index: usize| !self.upstream(index).variant(self.principal()).is_up_for(self.principal());
        self.candidates(name).find(|(index, upstream)| self.reaches(kind, upstream) && is_down(*index)).map(|it| it.1)
    }

    fn why_unreached(&self, kind: Kind, upstream: &Upstream) -> String {
        match self.tenant() {
            None if !self.is_unbounded => "the caller is in no tenant".into(),
            Some(tenant) if !tenant.reaches(kind, upstream.name()) => {
                format!("no toolset of the tenant grants {} of {upstream}", kind.plural())
            }
            _ => format!("the caller lacks the `claims` that {upstream} demands"),
        }
    }

    /// The indexes of the upstreams of which anything of these kinds may be theirs.
    pub fn reached<'a>(&'a self, kinds: &'a [Kind]) -> impl Iterator<Item = usize> + Send + 'a {
        let upstreams = &self.generation.upstreams;
        (0..upstreams.len()).filter(|index| kinds.iter().any(|kind| self.reaches(*kind, &upstreams[*index])))
    }

    pub async fn view(&self, kind: Kind, patience: Patience) -> Arc<View> {
        let (upstreams, reached) = (&self.generation.upstreams, Vec::from_iter(self.reached(&[kind])));
        let has_composites = || reached.iter().any(|index| upstreams[*index].config.is_builtin());
        if kind == Kind::Tool && patience == Patience::Wait && has_composites() {
            Box::pin(self.generation.composites_settled()).await;
        }
        let offers = join_all(Vec::from_iter(reached.iter().map(|index| self.offer(*index, patience)))).await;
        let offers: Vec<_> =
            reached.into_iter().zip(offers).filter_map(|(index, offer)| Some((index, offer?))).collect();
        let granted = || {
            let items =
                offers.iter().flat_map(|(index, offer)| offer.items(kind).iter().map(move |item| (*index, item)));
            items.filter(|(index, item)| {
                item.withheld.is_none() && self.is_granted(kind, &upstreams[*index], &item.entry.id)
            })
        };
        // Only tools have conditions that two principals of one tenant can meet differently.
        let mut judge = self.judge();
        let is_personal = kind == Kind::Tool && (self.generation.has_tool_claims || judge.may_hide());
        let mut shown = Vec::new();
        if is_personal {
            shown.extend(granted().map(|(index, item)| self.objection(&mut judge, &upstreams[index], item).is_none()));
        }
        let tenant = self.tenant();
        let rates = tenant.filter(|_| kind == Kind::Tool).into_iter().flat_map(|tenant| {
            let rates = [("tenant", &tenant.allowance.rate), ("principal", &tenant.principal_allowance.rate)];
            rates.into_iter().filter_map(|(whose, rate)| Some((whose, rate.as_ref()?.to_string())))
        });
        let rates = Vec::from_iter(rates);
        let toolsets = tenant.map(|tenant| Vec::from_iter(tenant.toolsets.iter().map(|toolset| &toolset.name)));
        let sources = Vec::from_iter(offers.iter().map(|(_, offer)| offer.id));
        self.generation.views.get_or_make(digest((kind, sources, toolsets, self.is_unbounded, &shown, &rates)), || {
            let items = granted().enumerate().filter(|(place, _)| !is_personal || shown[*place]);
            let servers = offers.iter().filter(|(_, offer)| offer.serves_resources).map(|(index, _)| *index).collect();
            View::new(kind, items.map(|(_, (index, item))| (index, item.clone())).collect(), servers, rates, upstreams)
        })
    }

    /// It contacts no server: where the caller's own lists have not been read, the common ones stand in.
    pub async fn discovery(&self) -> Payload {
        let (mut described, caller, deadline) = (Vec::new(), self.principal(), Instant::now() + HANDSHAKE_WAIT);
        for index in self.reached(&Kind::ALL) {
            let (own, common) = (self.upstream(index).variant(caller), &self.generation.upstreams[index]);
            let _ = timeout_at(deadline, own.settled()).await;
            described.push((&*common.config, own.kept(caller).or_else(|| common.variant(caller).kept(caller))));
        }
        discovery::describe(&described, self.searches())
    }

    /// The limits that a request counts toward.
    pub fn charges<'a>(&'a self, found: Option<&'a Found>) -> Vec<Charge<'a>> {
        let names =
            |it: &'a Principal| [it.tenant().unwrap_or_default(), it.issuer().unwrap_or_default(), it.subject()];
        let principal = self.principal().map(names).unwrap_or_default();
        let (tenant, mut charges) = (&principal[..1], Vec::new());
        if let Some(own) = self.tenant() {
            charges.extend(own.allowance.charge("tenant", &[tenant]));
            charges.extend(own.principal_allowance.charge("principal", &[&principal]));
        }
        if let Some((Found { upstream, item }, tool)) =
            found.and_then(|found| Some((found, found.item.config.as_ref()?)))
        {
            let whose = match tool.per {
                Per::Gateway => &[],
                Per::Tenant => tenant,
                Per::Principal => &principal,
            };
            charges.extend(tool.allowance.charge("tool", &[&[upstream.name(), &item.entry.id], whose]));
        }
        charges
    }
}
