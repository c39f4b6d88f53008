//! One round of a call that asks: the journal that comes in, and the one that goes out.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use toolbus_protocol::types::{InputRequest, InputRequired};
use toolbus_protocol::{Json, Object, Payload};

use crate::seal::{Binding, random};
use crate::{BoxFuture, Error, ErrorKind, Limits, Request, Result, Sealer};

/// How many used states are remembered. Past this, the oldest can be used again until they expire.
const REMEMBERED: usize = 100_000;

/// What is sealed into `requestState`.
#[derive(Default, Serialize, Deserialize)]
struct Journal {
    id: [u8; 12],
    round: usize,
    /// By key: the digest of the question, and its answer once there is one.
    questions: BTreeMap<String, (String, Option<Json>)>,
    steps: BTreeMap<String, Json>,
}

pub(crate) struct Round {
    binding: Binding,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    journal: Journal,
    /// Answers that came with the first request, before any question was asked.
    offered: Object,
    /// How often each question has been asked in this round.
    seen: HashMap<String, usize>,
    open: BTreeMap<String, InputRequest>,
    running_steps: usize,
    driver: Option<Waker>,
}

impl Round {
    /// The answer to this question. If there is none, the question goes out with this round.
    pub fn answer(&self, name: Option<&str>, question: InputRequest) -> Result<Option<Json>> {
        let digest = BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(Json::encode(&question)?.text())[..15]);
        let state = &mut *self.state.lock();
        let stem = name.unwrap_or(&digest);
        let key = match state.seen.entry(stem.to_owned()).and_modify(|times| *times += 1).or_insert(1) {
            1 => stem.to_owned(),
            times => format!("{stem}-{times}"),
        };
        let known = state.journal.questions.remove(&key).filter(|(asked, _)| *asked == digest);
        let answer = known.and_then(|(_, answer)| answer).or_else(|| name.and(state.offered.get(&key).cloned()));
        state.journal.questions.insert(key.clone(), (digest, answer.clone()));
        if answer.is_none() {
            state.open.insert(key, question);
            state.driver.take().into_iter().for_each(Waker::wake);
        }
        Ok(answer)
    }

    pub fn recall(&self, key: &str) -> Option<Json> {
        self.state.lock().journal.steps.get(key).cloned()
    }

    /// Keeps the round from ending while a step runs, since its value would be lost.
    pub fn step(&self) -> Step<'_> {
        self.state.lock().running_steps += 1;
        Step(self)
    }
}

pub(crate) struct Step<'a>(&'a Round);

impl Step<'_> {
    pub fn record(self, key: &str, value: Json) {
        self.0.state.lock().journal.steps.insert(key.into(), value);
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.running_steps -= 1;
        state.driver.take().into_iter().for_each(Waker::wake);
    }
}

/// Opens and seals the journals of one server.
pub(crate) struct Rounds {
    sealer: Sealer,
    limits: Limits,
    /// A retry that is sent twice must not act twice on one confirmation.
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    ids: HashSet<[u8; 12]>,
    order: VecDeque<(Instant, [u8; 12])>,
}

impl Rounds {
    pub fn new(sealer: Sealer, limits: Limits) -> Self {
        Self { sealer, limits, used: Mutex::default() }
    }

    pub fn begin(&self, request: &mut Request) -> Result<Arc<Round>> {
        if request.method.target_key().is_none() {
            return Err(Error::new(ErrorKind::Setup, "only tools, prompts and resources can take `Ask`"));
        }
        let (binding, answers) = (Sealer::binding(request), request.take_responses()?);
        let mut state = State::default();
        match request.take_state()? {
            None => state.offered = answers,
            Some(token) => {
                state.journal = serde_json::from_slice(&self.sealer.open(&binding, &token)?)
                    .map_err(|_| Sealer::stale("is not this server's"))?;
                self.spend(state.journal.id)?;
                for (key, (_, answer)) in &mut state.journal.questions {
                    *answer = answer.take().or_else(|| answers.get(key).cloned());
                }
            }
        }
        Ok(Arc::new(Round { binding, state: Mutex::new(state) }))
    }

    fn spend(&self, id: [u8; 12]) -> Result<()> {
        let used = &mut *self.used.lock();
        while let Some(&(since, old)) = used.order.front()
            && (since.elapsed() > self.limits.input_timeout || used.order.len() >= REMEMBERED)
        {
            used.order.pop_front();
            used.ids.remove(&old);
        }
        if !used.ids.insert(id) {
            return Err(Sealer::stale("was already used, so the call may have run"));
        }
        used.order.push_back((Instant::now(), id));
        Ok(())
    }

    /// Runs the function until it returns, or until it waits while a question is open.
    pub async fn run(&self, round: &Round, mut function: BoxFuture<'static, Result<Payload>>) -> Result<Payload> {
        let returned = std::future::poll_fn(|cx| {
            if let Poll::Ready(outcome) = function.as_mut().poll(cx) {
                return Poll::Ready(Some(outcome));
            }
            let mut state = round.state.lock();
            state.driver = Some(cx.waker().clone());
            if state.open.is_empty() || state.running_steps > 0 { Poll::Pending } else { Poll::Ready(None) }
        });
        if let Some(outcome) = returned.await {
            return outcome;
        }
        drop(function);
        let state = &mut *round.state.lock();
        (state.journal.id, state.journal.round) = (random(), state.journal.round + 1);
        if state.journal.round > self.limits.max_rounds {
            return Err(self.limits.too_many_rounds());
        }
        let token = self.sealer.seal(&round.binding, self.limits.input_timeout, &serde_json::to_vec(&state.journal)?);
        Ok(InputRequired::new().input_requests(std::mem::take(&mut state.open)).request_state(token).try_into()?)
    }
}
