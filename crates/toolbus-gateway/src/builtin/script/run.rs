//! One round of a script: it is brought to where it was, and goes on until it ends or needs a person.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use toolbus::types::{InputRequired, TASKS};
use toolbus::unstable::tool_failure;
use toolbus::{BoxFuture, Error, Json, Object, Payload, Request, Result};

use super::Scripts;
use super::call::{Calls, Ending};
use super::journal::{Asking, Described, Effect, Entry, Journal, now};
use super::messages::{Answer, Outcome, Start, Turn};
use super::process::Process;
use crate::model::add_remark;
use crate::pipeline::{Invoker, RUN_SCRIPT};

/// The most calls that one script has out at a time.
const PARALLEL: usize = 8;
const MAX_ERROR: usize = 10_000;

pub(super) struct Run<'a> {
    scripts: &'a Scripts,
    journal: Journal,
    calls: Arc<Calls>,
    answers: Object,
    output_bytes: usize,
    /// How many calls the script has asked for, and those of them that have not ended.
    count: usize,
    open: BTreeMap<usize, (Described, Object)>,
    running: FuturesUnordered<BoxFuture<'static, (usize, Ending)>>,
    /// The ids of the approvals that calls still wait for.
    approvals: Vec<String>,
    log: String,
    returned: Option<String>,
    unhandled: Option<String>,
}

fn question_key(call: usize, own: &str) -> String {
    format!("{call}.{own}")
}

impl<'a> Run<'a> {
    pub fn new(scripts: &'a Scripts, journal: Journal, request: Request, invoker: Arc<dyn Invoker>) -> Self {
        let answers =
            request.params.fields.get("inputResponses").and_then(|all| all.to_object().ok()).unwrap_or_default();
        let mut context = request.context;
        context.hide_extension(TASKS);
        let of_tenant = invoker.caller(&context).tenant().and_then(|tenant| tenant.max_result_bytes);
        let output_bytes = scripts.limits.output_bytes.min(of_tenant.unwrap_or(usize::MAX));
        let (stopped, remarks, count, open, running, approvals, log, returned, unhandled) = Default::default();
        let progress = (journal.entries.len(), 0).into();
        let calls = Arc::new(Calls { invoker, context, id: fastrand::u64(..), stopped, remarks, progress });
        Self {
            scripts,
            journal,
            calls,
            answers,
            output_bytes,
            count,
            open,
            running,
            approvals,
            log,
            returned,
            unhandled,
        }
    }

    pub async fn round(mut self) -> Result<Payload> {
        let outcome = self.advance().await;
        self.calls.stopped.cancel();
        while let Some((id, ending)) = self.running.next().await {
            self.note(id, ending);
        }
        for remark in std::mem::take(&mut *self.calls.remarks.lock()) {
            if !self.journal.remarks.contains(&remark) {
                self.journal.remarks.push(remark);
            }
        }
        let outcome = match outcome {
            Ok(()) if !self.journal.asking.is_empty() && self.journal.rounds >= self.scripts.max_rounds => {
                self.pause("it has more questions than one call can ask".into()).await
            }
            Ok(()) if !self.journal.asking.is_empty() => match self.questions() {
                Ok(questions) => return Ok(questions),
                Err(error) => Err(error),
            },
            Ok(()) if !self.approvals.is_empty() => {
                self.pause(format!("it waits for approval {}", self.approvals.join(", "))).await
            }
            Ok(()) => self.result(),
            Err(error) => Err(error),
        };
        let failure =
            |error: Error| tool_failure(&Error::msg(self.journal.report(&format!("The script failed: {error:#}"))));
        let mut result = outcome.unwrap_or_else(failure);
        let log = (!self.log.is_empty()).then(|| format!("the script has logged:\n{}", self.log.trim_end()));
        log.iter().chain(&self.journal.remarks).for_each(|remark| add_remark(&mut result, remark));
        Ok(result)
    }

    /// As in Node.js, calls that the script has not waited for are made all the same.
    async fn advance(&mut self) -> Result<()> {
        let mut process = self.replay().await?;
        let (mut due, mut next, mut width) = (VecDeque::new(), 0, PARALLEL);
        loop {
            due.extend(self.open.range(next..).map(|(id, _)| *id));
            next = self.count;
            // Once one approval is late, each further call might wait as long again.
            while self.running.len() < width
                && self.approvals.is_empty()
                && let Some(id) = due.pop_front()
            {
                self.send(id);
            }
            match self.running.next().await {
                None => return Ok(()),
                // The script's other calls may be what fills its caller's limit.
                Some((id, Ending::Crowded(_))) if !self.running.is_empty() => {
                    width = self.running.len();
                    due.push_front(id);
                }
                Some((id, ending)) => {
                    let Some(Entry { answer, call, .. }) = self.note(id, ending) else { continue };
                    let (answer, news) = (answer.clone(), format!("{} has ended", call.tool));
                    self.calls.report(news, true).await;
                    let most = self.scripts.limits.memory_bytes / 4;
                    if self.journal.size() > most {
                        return Err(Error::msg(format!(
                            "its calls' results are over {most} bytes in all; ask for less"
                        )));
                    }
                    self.take(process.exchange(&answer).await?)?;
                }
            }
        }
    }

    async fn replay(&mut self) -> Result<Process> {
        let (limits, Journal { script, seed, began, .. }) = (&self.scripts.limits, &self.journal);
        let (cpu_seconds, memory_bytes) = (limits.cpu.as_secs_f64().ceil() as u64, limits.memory_bytes);
        let start = Start { script: script.clone(), seed: *seed, now: *began, cpu_seconds, memory_bytes };
        let mut process = Process::start(&self.scripts.runner, limits).await?;
        self.take(process.exchange(&start).await?)?;
        let other_way = || Error::msg("it has made other calls when it was resumed");
        for at in 0..self.journal.entries.len() {
            let Entry { answer, call, .. } = &self.journal.entries[at];
            self.open.remove(&answer.id).filter(|(now, _)| now == call).ok_or_else(other_way)?;
            let turn = process.exchange(answer).await?;
            self.take(turn)?;
        }
        let is_same = |(id, asking): (&usize, &Asking)| self.open.get(id).is_some_and(|(now, _)| *now == asking.call);
        if self.journal.asking.iter().all(is_same) { Ok(process) } else { Err(other_way()) }
    }

    fn take(&mut self, Turn { calls, log, end, unhandled }: Turn) -> Result<()> {
        self.unhandled = unhandled;
        let room = (self.output_bytes / 4).saturating_sub(self.log.len());
        self.log.extend([
            &log[..log.floor_char_boundary(room)],
            if (1..log.len()).contains(&room) { " (the log is cut here)" } else { "" },
        ]);
        match end {
            Some(Outcome::Error(why)) => return Err(Error::msg(format!("{why:.MAX_ERROR$}"))),
            Some(Outcome::Value(json)) => self.returned = Some(json),
            None => {}
        }
        let most = self.scripts.limits.calls;
        if self.count + calls.len() > most {
            return Err(Error::msg(format!("it makes over {most} calls (`max_script_calls`)")));
        }
        for (tool, arguments) in calls {
            let json = arguments.parse::<Json>().ok().filter(|it| !it.nests_deeper(128) && it.is_object());
            let json = json.ok_or_else(|| {
                Error::msg(format!("the arguments of {tool:.200} are not an object, or nest too deeply"))
            })?;
            let params = Object::new().with("name", tool.as_str()).with("arguments", json);
            self.open.insert(self.count, (Described::new(&tool, &arguments), params));
            self.count += 1;
        }
        let (most, waiting) =
            (self.scripts.max_message_bytes, self.open.values().flat_map(|(_, params)| params.iter()));
        match waiting.map(|(_, value)| value.text().len()).sum::<usize>() > most {
            true => {
                Err(Error::msg(format!("the arguments of its open calls are over {most} bytes (`max_message_bytes`)")))
            }
            false => Ok(()),
        }
    }

    /// A call whose question has no answer yet stays as it is.
    fn send(&mut self, id: usize) {
        let Some((_, params)) = self.open.get(&id) else { return };
        let mut params = params.clone();
        if let Some(Asking { questions, state, .. }) = self.journal.asking.get(&id) {
            let own = questions
                .keys()
                .filter_map(|key| Some((key.clone(), self.answers.get(&question_key(id, key))?.clone())));
            let own = own.fold(Object::new(), |all, (key, answer)| all.with(key, answer));
            if own.is_empty() && !questions.is_empty() {
                return;
            }
            params.set("inputResponses", own);
            state.iter().for_each(|state| params.set("requestState", state.as_str()));
        }
        self.running.push(Box::pin(self.calls.clone().send(params).map(move |ending| (id, ending))));
    }

    /// Returns the new entry, if the call has ended.
    fn note(&mut self, id: usize, ending: Ending) -> Option<&Entry> {
        self.journal.asking.remove(&id);
        let call = self.open.get(&id)?.0.clone();
        let (outcome, effect) = match ending {
            Ending::Done(outcome, effect) => (outcome, effect),
            Ending::Crowded(error) => (Outcome::Error(format!("{error:#}")), Effect::NotSent),
            Ending::Asks(InputRequired { input_requests, request_state: state, .. }) => {
                self.journal.asking.insert(id, Asking { call, questions: input_requests.unwrap_or_default(), state });
                return None;
            }
            Ending::Postponed(approval) => {
                self.approvals.push(format!("{approval} for {}", call.tool));
                return None;
            }
        };
        self.open.remove(&id);
        self.journal.entries.push(Entry { answer: Answer { id, now: now(), outcome }, call, effect });
        self.journal.entries.last()
    }

    fn questions(&mut self) -> Result<Payload> {
        self.journal.rounds += 1;
        let all = self.journal.asking.iter().flat_map(|(id, asking)| {
            asking.questions.iter().map(|(key, question)| (question_key(*id, key), question.clone()))
        });
        let state = serde_json::to_string(&self.journal)?;
        // Sealing makes the state a third longer, and the answer needs room beside it.
        if state.len() > self.scripts.max_message_bytes / 2 {
            return Err(Error::msg("a call has a question, and the earlier results are too large to travel with it"));
        }
        Ok(InputRequired::new().input_requests(BTreeMap::from_iter(all)).request_state(state).try_into()?)
    }

    async fn pause(&mut self, waits: String) -> Result<Payload> {
        let id = self.scripts.put_aside(&self.journal, self.calls.context.principal()).await;
        let id = id.map_err(|error| error.context(format!("{waits}, and cannot be kept")))?;
        let advice = format!(
            "The script has not ended, since {waits}. Tell the user. Do not run it again: to go on, call `{RUN_SCRIPT}` with \
             {{\"resume\": \"{id}\"}} within {}.",
            humantime::format_duration(self.scripts.kept_for)
        );
        Ok(tool_failure(&Error::msg(self.journal.report(&advice))))
    }

    fn result(&self) -> Result<Payload> {
        if let Some(why) = &self.unhandled {
            return Err(Error::msg(format!("{why:.MAX_ERROR$}, in a promise that it did not wait for")));
        }
        let json =
            self.returned.as_deref().ok_or_else(|| Error::msg("it waits for a promise that nothing will settle"))?;
        let text = serde_json::from_str::<String>(json).unwrap_or_else(|_| json.into());
        let shown = &text[..text.floor_char_boundary(self.output_bytes.saturating_sub(self.log.len()))];
        let nothing =
            format!("The script has run and made {} calls, but has no `return` value.", self.journal.entries.len());
        let mut result = Payload::tool_text(if json == "null" { &nothing } else { shown });
        if shown.len() < text.len() {
            let cut = format!("the script has run, but its result of {} bytes is cut; return less", text.len());
            add_remark(&mut result, &cut);
        }
        self.journal.failures().iter().for_each(|failures| add_remark(&mut result, failures));
        Ok(result)
    }
}
