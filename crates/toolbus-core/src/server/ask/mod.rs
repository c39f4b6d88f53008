//! Asking the client for input from the middle of a function.

mod declared;
mod detach;
mod round;

use std::sync::Arc;

pub use declared::Form;
pub(super) use declared::Question;
pub use detach::Detach;
pub(super) use round::Round;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toolbus_protocol::types::*;
use toolbus_protocol::{Json, Method};

use super::extract::undeclared;
use super::{FromCall, Invocation, Signature};
use crate::schema::{Validator, check, form_schema};
use crate::{Context, Error, ErrorKind, Result};

/// Asks the user, the model or the client, with the same code for clients of every revision.
///
/// Use it when the question depends on what the function has found out. Otherwise prefer [`Form`] or
/// [`ToolDef::confirm`](super::ToolDef::confirm), because the function then runs only once.
///
/// **A function that asks runs more than once.** At a question with no answer yet, the function is dropped. When the
/// answer comes, it runs again from the top. Each such run is a *round*. So ask first and act last, and put a step that
/// must not repeat in [`Ask::once`].
///
/// A question must have the same text in each round. Questions that you await together, as with `try_join!`, are asked
/// in one round.
///
/// ```
/// # use toolbus_core::{Result, server::Ask};
/// async fn wipe(ask: Ask) -> Result<&'static str> {
///     ask.confirm("Delete all drafts?").await?;
///     Ok("Deleted.")
/// }
/// ```
#[derive(Clone)]
pub struct Ask {
    round: Arc<Round>,
    context: Context,
    key: Option<String>,
}

toolbus_protocol::opaque_debug!(Ask);

impl Ask {
    pub(super) fn new(round: &Arc<Round>, context: &Context) -> Self {
        Self { round: round.clone(), context: context.clone(), key: None }
    }

    /// Asks for a yes. A decline, a dismissal and an unticked box give
    /// [`ErrorKind::Declined`], which the model reads as the call's result.
    pub async fn confirm(&self, message: impl Into<String>) -> Result<()> {
        let schema = json!({
            "type": "object",
            "properties": {"confirm": {"type": "boolean", "title": "Confirm"}},
            "required": ["confirm"],
        });
        let question = ElicitParams::new(message.into()).mode(ElicitMode::Form).requested_schema(schema);
        let fields = accepted(self.ask(Method::Elicit, &question).await?, &question)?;
        match fields.get("confirm") {
            Some(Value::Bool(true)) => Ok(()),
            _ => Err(Error::new(ErrorKind::Declined, format!("the user did not confirm: {}", question.message))),
        }
    }

    /// Asks the user to fill in a form made from a struct. Anything but an accepted form gives
    /// [`ErrorKind::Declined`].
    ///
    /// Fields are strings, numbers, bools, plain enums, or `Vec`s of a plain enum. Serde defaults
    /// are the form's defaults, and the doc comments of variants are the titles of options.
    ///
    /// ```
    /// # use toolbus_core::{Result, server::Ask};
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Delivery {
    ///     /// Street and number
    ///     address: String,
    /// }
    ///
    /// async fn ship(ask: Ask) -> Result<String> {
    ///     let Delivery { address } = ask.form("Where should it go?").await?;
    ///     Ok(format!("Shipped to {address}."))
    /// }
    /// ```
    pub async fn form<T: DeserializeOwned + JsonSchema>(&self, message: impl Into<String>) -> Result<T> {
        let question = ElicitParams::new(message.into()).mode(ElicitMode::Form).requested_schema(form_schema::<T>()?);
        let fields = accepted(self.elicit(question.clone()).await?, &question)?;
        serde_path_to_error::deserialize(Value::from(fields)).map_err(|error| misfit(&format!("- {error}")))
    }

    /// Asks the user to open a page. Use it for input that the client must not see, such as a password.
    ///
    /// `Ok` only means that they agreed to open the page. Check for yourself that they finished there.
    pub async fn visit(&self, message: impl Into<String>, url: &str) -> Result<()> {
        let question = ElicitParams::new(message.into()).mode(ElicitMode::Url).url(url);
        accepted(self.ask(Method::Elicit, &question).await?, &question).map(drop)
    }

    /// Asks a question that is written out by hand, and returns whatever the user did. An accepted
    /// form has been checked against its schema.
    pub async fn elicit(&self, question: ElicitParams) -> Result<ElicitResult> {
        let mut answer: ElicitResult = self.ask(Method::Elicit, &question).await?;
        if let (ElicitAction::Accept, Some(schema)) = (&answer.action, &question.requested_schema) {
            let validator = Validator::compile(schema)
                .map_err(|why| Error::new(ErrorKind::Setup, format!("the form's schema does not compile: {why}")))?;
            let (fields, names) = (Json::encode(answer.content.get_or_insert_default())?, Default::default());
            let outcome = check(&fields, &crate::Snapshot::current().into(), || validator.admit(&fields, &names)).await;
            if let Some(corrected) = outcome.map_err(|faults| misfit(&faults))? {
                answer.content = Some(corrected.decode()?);
            }
        }
        Ok(answer)
    }

    /// Asks the client's model, which may be offered tools.
    pub async fn sample(&self, request: SampleParams) -> Result<SampleResult> {
        self.ask(Method::Sample, &request).await
    }

    /// Asks for the folders that the client works in.
    pub async fn roots(&self) -> Result<Vec<Root>> {
        Ok(self.ask::<ListRootsResult>(Method::ListRoots, &Map::new()).await?.roots)
    }

    /// Runs `step` only once, and gives its value to each later round. The value is encrypted and travels through the
    /// client, so keep it small. If the step fails, its error is not kept.
    ///
    /// In a task, the value is stored before this returns, and a run after a crash gets it too.
    ///
    /// ```
    /// # use toolbus_core::{Result, server::Ask};
    /// # async fn quote() -> Result<u32> { Ok(12) }
    /// async fn ship(ask: Ask) -> Result<String> {
    ///     let price = ask.once("quote", quote()).await?;
    ///     ask.confirm(format!("Ship for {price} euros?")).await?;
    ///     Ok(format!("Charged {price} euros."))
    /// }
    /// ```
    pub async fn once<T>(&self, key: &str, step: impl Future<Output = Result<T>>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        if let Some(done) = self.round.recall(key) {
            return Ok(done.decode()?);
        }
        let running = self.round.step();
        let value = step.await?;
        running.record(key, Json::encode(&value)?).await?;
        Ok(value)
    }

    /// Names the question that you ask through the returned value, so that a client can answer it in its first request.
    /// Without a name, the question's key is a hash of its text.
    ///
    /// ```
    /// # use toolbus_core::{Result, server::Ask};
    /// async fn wipe(ask: Ask) -> Result<&'static str> {
    ///     ask.named("sure").confirm("Delete all drafts?").await?;
    ///     Ok("Deleted.")
    /// }
    /// ```
    #[must_use]
    pub fn named(&self, key: &str) -> Self {
        Self { key: Some(key.into()), ..self.clone() }
    }

    async fn ask<T: DeserializeOwned>(&self, method: Method, params: &(impl Serialize + Sync)) -> Result<T> {
        let question = InputRequest::new(method.clone()).params(Json::encode(params)?);
        if let Some(needed) = question.needs().filter(|needed| !self.context.capabilities().covers(needed)) {
            return Err(Error::missing_capability(&needed));
        }
        match self.round.answer(self.key.as_deref(), question)? {
            Some(answer) => answer.decode().map_err(|error| {
                Error::new(ErrorKind::InvalidParams, format!("the answer to `{method}` is malformed: {error}"))
            }),
            None => std::future::pending().await,
        }
    }
}

fn accepted(answer: ElicitResult, question: &ElicitParams) -> Result<Map> {
    let did = match answer.action {
        ElicitAction::Accept => return Ok(answer.content.unwrap_or_default()),
        ElicitAction::Decline => "declined",
        _ => "dismissed",
    };
    Err(Error::new(ErrorKind::Declined, format!("the user {did} the question: {}", question.message)))
}

fn misfit(faults: &str) -> Error {
    Error::msg(format!("the user's answer does not fit the form:\n{faults}"))
}

impl FromCall for Ask {
    fn declare(signature: &mut Signature) {
        signature.needs.asks = true;
    }

    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        Ok(Self::new(call.round.ok_or_else(|| undeclared("Ask"))?, call.context()))
    }
}
