//! One round of a composite: every step that can run does, until all have finished, ask, or are undone.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use toolbus::types::{InputRequired, ProgressUpdate, TASKS};
use toolbus::unstable::overload::aside;
use toolbus::unstable::{Contract, Entry, Node};
use toolbus::{Context, Error, Json, Method, Object, Payload, Request, Result};
use tracing::Instrument;

use super::Composites;
use super::journal::{Asking, Begun, Call, Journal, Key, label};
use super::step::{Outcome, Pace};
use super::undo::Arguments;
use super::undo_list::Claim;
use crate::builtin::outcome::{failure_in, is_unsent, text_in};
use crate::config::{Action, Composite, Step};
use crate::model::add_remark;
use crate::model::{Facts, Template, metered};
use crate::pipeline::Invoker;

/// The most calls that one composite has out at a time.
const PARALLEL: usize = 8;

/// What the steps of one round share.
pub(super) struct Run {
    pub invoker: Arc<dyn Invoker>,
    pub composites: Composites,
    pub id: u64,
    /// On its undo list.
    pub claim: Option<Claim>,
    pub arguments: Mutex<Arguments>,
    pub composite: Arc<Composite>,
    pub context: Context,
    input: Json,
    answers: Object,
    pub journal: Mutex<Journal>,
    pub pace: watch::Sender<Pace>,
    pub remarks: Mutex<Vec<String>>,
    /// How many steps had finished at the last report, and how many reports there have been since.
    reported: Mutex<(usize, u32)>,
}

pub(super) async fn run(
    composites: Composites,
    composite: &Arc<Composite>,
    tool: Arc<Entry>,
    mut request: Request,
    invoker: Arc<dyn Invoker>,
) -> Result<Payload> {
    // An endpoint that serves a composite need not serve the tools that it calls.
    request.context.snapshot_mut().set_endpoint(None);
    let (state, mut context) = (request.take_state()?, request.context.clone());
    let mut journal = Journal::open(composite, context.journal().as_ref().map(Json::text).or(state.as_deref()))?;
    context.hide_extension(TASKS);
    let answers = request.params.fields.get("inputResponses").and_then(|all| all.to_object().ok()).unwrap_or_default();
    let input = request.arguments().cloned().unwrap_or(Json::EMPTY_OBJECT);
    let (id, mut claim) = (fastrand::u64(..), None);
    if composite.has_compensations() {
        let must_exist = journal.id.is_some();
        let name = context.task_id().unwrap_or_else(|| journal.id.get_or_insert(format!("{id:016x}")));
        claim = composites.lists.open(name, composite, &context, must_exist).await?;
    }
    let shutdown = composites.shutdown.get().filter(|_| composite.has_compensations()).cloned();
    let (composite, journal) = (composite.clone(), journal.into());
    let (pace, remarks, reported, arguments) = Default::default();
    let run = Arc::new(Run {
        invoker,
        composites,
        id,
        claim,
        arguments,
        composite,
        context,
        input,
        answers,
        journal,
        pace,
        remarks,
        reported,
    });
    let Some(shutdown) = shutdown else {
        return tokio::select! {
            outcome = run.conclude(&tool.contract) => outcome,
            error = run.rest() => Err(error),
        };
    };
    // It goes on if this future is dropped, and learns of that from the channel.
    let ((_present, caller), (sender, outcome)) = (oneshot::channel(), oneshot::channel());
    let work = run
        .context
        .snapshot()
        .clone()
        .scope(aside::movable(async move { run.see_through(&tool.contract, caller).await }));
    shutdown.spawn(async move { drop(sender.send(work.await)) }.in_current_span());
    outcome.await?
}

impl Run {
    pub(super) async fn conclude(self: &Arc<Self>, contract: &Contract) -> Result<Payload> {
        self.advance().await?;
        if self.is_abandoned() && !self.journal.lock().is_complete() {
            self.journal.lock().failure.get_or_insert("the caller has left".into());
        }
        if self.journal.lock().failure.is_none() {
            // Sealing makes the state a third longer, and the answer needs room beside it.
            let most = self.composites.max_message_bytes / 16 * 9;
            let why = match self.asking(false)? {
                Some(asking) if asking.size_hint() <= most => return Ok(asking),
                Some(_) => "the steps' values are too large to travel with a question; raise `max_message_bytes`, or set `task = true`".into(),
                None => match self.output(contract).await {
                    // The last steps may have been skipped, which no call has recorded.
                    Ok(result) => return self.save_undo_list().await.map(|()| result),
                    Err(why) => format!("the output cannot be evaluated: {why:#}"),
                },
            };
            self.record(|journal| journal.failure = Some(why)).await?;
        }
        self.undo().await?;
        self.asking(true)?.ok_or_else(|| Error::msg(self.journal.lock().report(&self.composite)))
    }

    async fn output(&self, contract: &Contract) -> Result<Payload> {
        let value = self.evaluate(&self.composite.output, None).await.map_err(Error::msg)?;
        let mut result = Payload::tool_text(&value.as_str().unwrap_or(value.text().into()));
        if !value.text().starts_with('"') {
            result.fields.set("structuredContent", value);
        }
        self.remarks.lock().iter().for_each(|text| add_remark(&mut result, text));
        contract.verify(&result, &self.context).await.map(|()| result)
    }

    /// While only approvals are awaited, a task can stop and move at no cost. It ends only with an error.
    pub(super) async fn rest(&self) -> Error {
        loop {
            self.until(Pace::is_idle).await;
            if let Err(error) = self.context.while_idle(self.until(|pace| !pace.is_idle())).await {
                return error;
            }
        }
    }

    /// Changes the journal, and stores what follows for the undo list and, in a task, the journal itself.
    pub(super) async fn record(&self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        change(&mut self.journal.lock());
        self.note_failure();
        self.save_undo_list().await?;
        match self.context.checkpoint(|| self.journal.lock().encode()).await {
            Err(_) if self.composite.has_compensations() && self.abandon().await => Ok(()),
            outcome => outcome,
        }
    }

    /// Stops the calls that have not been sent, if a step has failed or the caller has left.
    pub(super) fn note_failure(&self) -> bool {
        let has_failed = self.journal.lock().failure.is_some();
        self.pace.send_modify(|pace| pace.has_failed |= has_failed);
        self.pace.borrow().has_failed
    }

    /// `of` is the call whose item, and for a compensation whose result, it may read.
    async fn evaluate(&self, template: &Template, of: Option<Key>) -> Result<Json, String> {
        let facts = self.facts(template, of);
        metered(&self.context, &facts, || template.evaluate(&facts)).await?
    }

    fn facts(&self, template: &Template, of: Option<Key>) -> Facts {
        let (mut facts, mut journal, read) = (Facts::default(), self.journal.lock(), template.steps());
        let steps = self.composite.steps.iter().enumerate().filter(|(_, step)| read.contains(&&*step.name));
        let add =
            |all: Object, (index, step): (_, &Step)| all.with(step.name.clone(), journal.value(&self.composite, index));
        facts.set("steps", steps.fold(Object::new(), add).into());
        facts.set_principal(self.context.principal());
        if template.reads("input") {
            facts.set("input", self.input.clone());
        }
        if let Some(key) = of {
            facts.set(
                "item",
                journal.steps[key.step].as_ref().map_or(Json::NULL, |begun| begun.items[key.item].clone()),
            );
            if let Call::Done(result) = journal.call(Key { is_undo: false, ..key }) {
                facts.set("result", result.clone());
            }
        }
        facts
    }

    async fn begin(&self, index: usize) -> Result<Begun, String> {
        let step = &self.composite.steps[index];
        let fault = |key: &str, why| format!("its `{key}` cannot be evaluated: {why}");
        let is_skipped = match &step.when {
            Some(when) => {
                let holds = self.evaluate(when, None).await.map_err(|why| fault("when", why))?;
                !holds.decode::<bool>().map_err(|_| "its `when` is neither true nor false")?
            }
            None => false,
        };
        let items = match &step.for_each {
            _ if is_skipped => Vec::new(),
            None => vec![Json::NULL],
            Some((list, most)) => {
                let list = self.evaluate(list, None).await.map_err(|why| fault("for_each", why))?;
                match Node::from(&list).elements().count() {
                    count if count > *most => {
                        return Err(format!("it has {count} items, and its `max_items` is {most}"));
                    }
                    _ => list.to_array().map_err(|_| "its `for_each` is not a list")?,
                }
            }
        };
        Ok(Begun { is_skipped, calls: vec![Default::default(); items.len()], items })
    }

    /// Begins the steps whose turn has come, and returns the calls that have not ended.
    async fn due(&self) -> Vec<Key> {
        let mut due = Vec::new();
        for (index, step) in self.composite.steps.iter().enumerate() {
            let is_ready = |journal: &Journal| {
                journal.failure.is_none()
                    && journal.steps[index].is_none()
                    && step.needs.iter().all(|need| journal.has_finished(*need))
            };
            if is_ready(&self.journal.lock()) {
                match self.begin(index).await {
                    Ok(begun) => self.journal.lock().steps[index] = Some(begun),
                    Err(why) => self.journal.lock().failure = Some(format!("the step `{}` failed: {why}", step.name)),
                }
            }
            let journal = self.journal.lock();
            let calls = journal.steps[index].iter().flat_map(|begun| &begun.calls).enumerate();
            let open = calls.filter(|(_, [call, _])| matches!(call, Call::Pending | Call::Running | Call::Asking(_)));
            due.extend(open.map(|(item, _)| Key { step: index, item, is_undo: false }));
        }
        if self.note_failure() { Vec::new() } else { due }
    }

    /// After a failure no call starts, and those that are out are waited for.
    async fn advance(self: &Arc<Self>) -> Result<()> {
        let (mut running, mut tried) = (FuturesUnordered::new(), HashSet::new());
        loop {
            let (due, room) = (self.due().await, PARALLEL - running.len());
            running.extend(due.into_iter().filter(|key| tried.insert(*key)).take(room).map(|key| self.attempt(key)));
            let Some(outcome) = running.next().await else { return Ok(()) };
            outcome?;
        }
    }

    /// The result that passes on the steps' questions, if there are any.
    fn asking(&self, is_undo: bool) -> Result<Option<Payload>> {
        let journal = self.journal.lock();
        let Some(questions) = journal.questions(is_undo) else { return Ok(None) };
        let mut asked = InputRequired::new().input_requests(questions);
        asked.request_state = self.context.task_id().is_none().then(|| journal.encode().to_string());
        Ok(Some(asked.try_into()?))
    }

    /// Takes one call as far as it goes in this round. It fails only if the journal cannot be kept.
    pub(super) async fn attempt(self: &Arc<Self>, key: Key) -> Result<()> {
        let step = &self.composite.steps[key.step];
        let action = step.compensation.as_ref().filter(|_| key.is_undo).unwrap_or(&step.action);
        let before = self.journal.lock().call(key).clone();
        let (mut is_in_doubt, mut is_postponed) = (self.journal.lock().is_in_doubt(key), false);
        let call = match self.params(action, key, &before).await {
            Ok(None) => return Ok(()),
            Ok(Some(params)) => match self.send(action, key, &params, before).await {
                Some(Outcome::Answered(result)) => self.read(key, result, &params),
                Some(Outcome::Lost(error)) => Ok(self.lose(&mut self.journal.lock(), key, &format!("{error:#}"))),
                Some(Outcome::Failed(error)) => {
                    is_postponed = key.is_undo && is_unsent(&error) && self.claim.is_some();
                    Err(error)
                }
                Some(Outcome::Unknown(error)) => {
                    is_in_doubt = true;
                    Err(error)
                }
                None => return Ok(()),
            },
            Err(error) => Err(error),
        };
        let call = match (call, step.fallback.as_ref().filter(|_| !key.is_undo)) {
            (Ok(call), _) => call,
            (Err(error), Some(fallback)) => self.evaluate(fallback, Some(key)).await.map_or_else(
                |why| Call::Failed(format!("{error:#}; and its `fallback` cannot be evaluated: {why}")),
                Call::Replaced,
            ),
            (Err(error), None) => Call::Failed(format!("{error:#}")),
        };
        let name = label(&self.composite, key.step, key.item);
        let news = matches!(call, Call::Done(_) | Call::Replaced(_))
            .then(|| format!("{name} is {}", if key.is_undo { "undone" } else { "done" }));
        if let (Call::Failed(why), true) = (&call, key.is_undo && !is_postponed) {
            self.report_standing(key, why).await;
        }
        let is_owed = matches!(call, Call::Done(_)) && !key.is_undo && step.compensation.is_some();
        let recording = self.record(|journal| {
            journal.set_doubt(key, is_in_doubt && !matches!(call, Call::Done(_)));
            journal.postponed.extend(is_postponed.then_some((key.step, key.item)));
            match &call {
                _ if key.is_undo => {}
                Call::Done(_) => journal.finished.push((key.step, key.item)),
                Call::Failed(why) => _ = journal.failure.get_or_insert(format!("the step {name} failed: {why}")),
                _ => {}
            }
            *journal.call(key) = call;
        });
        if let Err(error) = recording.await {
            if is_owed && self.context.task_id().is_none() {
                self.report_standing(key, "it ended after another replica had treated its call as abandoned").await;
            }
            return Err(error);
        }
        if let Some(news) = news {
            self.report(news).await;
        }
        Ok(())
    }

    /// `None` while the call's questions have no answer.
    async fn params(&self, action: &Action, key: Key, call: &Call) -> Result<Option<Object>> {
        let params = Object::new().with("name", action.tool.to_string().as_str());
        match call {
            Call::Running => {
                Err(Error::msg("the gateway stopped while it ran; it may have taken effect, so it was not run again"))
            }
            Call::Asking(Asking { prefix, questions, arguments, state }) => {
                let own = self
                    .answers
                    .iter()
                    .filter_map(|(key, answer)| Some((key.strip_prefix(prefix)?.to_owned(), answer.clone())));
                let own = own.fold(Object::new(), |all, (key, answer)| all.with(key, answer));
                let params = state.iter().fold(params, |params, state| params.with("requestState", state.as_str()));
                let is_due = questions.is_empty() || !own.is_empty();
                Ok(is_due.then(|| params.with("arguments", arguments.clone()).with("inputResponses", own)))
            }
            _ => Ok(Some(params.with("arguments", self.arguments_of(action, key).await?))),
        }
    }

    pub(super) async fn arguments_of(&self, action: &Action, key: Key) -> Result<Json> {
        if key.is_undo && self.journal.lock().is_in_doubt(key) && action.arguments.reads("result") {
            return Err(Error::msg("its compensation needs its `result`, which has not arrived"));
        }
        match self.evaluate(&action.arguments, Some(key)).await {
            Ok(arguments) if arguments.is_object() => Ok(arguments),
            Ok(_) => Err(Error::msg("its `args` are not a map")),
            Err(why) => Err(Error::msg(format!("its `args` cannot be evaluated: {why}"))),
        }
    }

    fn read(&self, key: Key, result: Payload, params: &Object) -> Result<Call> {
        let mut journal = self.journal.lock();
        if result.is_input_required() {
            let InputRequired { input_requests, request_state: state, .. } = result.decode()?;
            journal.questions_asked += 1;
            let (prefix, arguments) = (format!("{}.", journal.questions_asked), params.get("arguments").cloned());
            let (questions, arguments) = (input_requests.unwrap_or_default(), arguments.unwrap_or(Json::EMPTY_OBJECT));
            return Ok(Call::Asking(Asking { prefix, questions, arguments, state }));
        }
        failure_in(&result).map_or(Ok(()), Err)?;
        let text = text_in(&result);
        let (data, limit) = (result.fields.get("structuredContent"), self.composites.max_message_bytes / 2);
        let bytes = journal.bytes + data.map_or(text.len(), |data| data.text().len());
        if key.is_undo {
            return Ok(Call::Done(Json::NULL));
        }
        if bytes > limit {
            let why = format!("the steps' results are over {limit} bytes, half of `max_message_bytes`");
            return Ok(self.lose(&mut journal, key, &why));
        }
        journal.bytes = bytes;
        // A copy, since a slice would keep the whole message and its room in the budget.
        Ok(Call::Done(data.map_or(Ok(text.as_str().into()), |data| data.text().parse())?))
    }

    /// A call whose result is lost has still succeeded, so it has no fallback and is compensated.
    fn lose(&self, journal: &mut Journal, key: Key, why: &str) -> Call {
        if !key.is_undo {
            let name = label(&self.composite, key.step, key.item);
            journal.failure.get_or_insert(format!("the result of the step {name} is lost: {why}"));
        }
        Call::Done(Json::NULL)
    }

    /// The progress is the number of finished steps, and a growing fraction for news in between.
    pub(super) async fn report(&self, message: String) {
        let total = self.composite.steps.len();
        let progress = {
            let (journal, mut reported) = (self.journal.lock(), self.reported.lock());
            let finished = (0..total).filter(|step| journal.has_finished(*step)).count();
            *reported = if finished > reported.0 { (finished, 0) } else { (reported.0, reported.1.saturating_add(1)) };
            reported.0 as f64 + 1.0 - 1.0 / (1.0 + f64::from(reported.1) / 100.0)
        };
        if let Ok(update) = Payload::encode(&ProgressUpdate::new(progress).total(total as f64).message(message)) {
            self.context.sink().send(Method::Progress, update).await;
        }
    }
}
