//! Questions to the user.

use super::{Map, open_enum, wire_struct};
use crate::Json;

wire_struct! {
    /// A question to the user: a form to fill in, or a page to visit.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::ElicitParams;
    /// let fields = json!({ "type": "object", "properties": { "address": { "type": "string" } } });
    /// let question = ElicitParams::new("Where should it go?").requested_schema(fields);
    /// assert_eq!(json!(question)["requestedSchema"]["type"], "object");
    /// ```
    ElicitParams {
        /// What is asked, and why.
        message: String,
    } optional {
        /// Absent means a form.
        mode: ElicitMode,
        /// For a form: a flat JSON Schema of its fields.
        requested_schema: Json,
        /// For a page: its address.
        url: String,
    }
}

open_enum! {
    /// How a question is answered.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ElicitMode, ElicitParams};
    /// let question = ElicitParams::new("Sign in to go on.").mode(ElicitMode::Url).url("https://example.com/login");
    /// assert_eq!(json!(question)["mode"], "url");
    /// ```
    ElicitMode {
        /// In a form that the client shows.
        Form = "form",
        /// On a web page, out of the client's sight.
        Url = "url",
    }
}

wire_struct! {
    /// The user's answer.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ElicitAction, ElicitResult};
    /// let answer = ElicitResult::accept(json!({ "address": "1 Mill Lane" }));
    /// assert_eq!(answer.action, ElicitAction::Accept);
    /// assert_eq!(answer.content.unwrap()["address"], "1 Mill Lane");
    /// ```
    ElicitResult {
        /// What the user did.
        action: ElicitAction,
    } optional {
        /// The fields of an accepted form.
        content: Map,
    }
}

impl ElicitResult {
    /// Accepts, with the members of `content` as the form's fields.
    pub fn accept(content: serde_json::Value) -> Self {
        let serde_json::Value::Object(fields) = content else {
            return Self::new(ElicitAction::Accept);
        };
        Self::new(ElicitAction::Accept).content(fields)
    }

    /// Says no.
    pub fn decline() -> Self {
        Self::new(ElicitAction::Decline)
    }

    /// Dismisses the question without choosing.
    pub fn cancel() -> Self {
        Self::new(ElicitAction::Cancel)
    }
}

open_enum! {
    /// What a user did with a question.
    ///
    /// ```
    /// # use toolbus_protocol::types::{ElicitAction, ElicitResult};
    /// let answer: ElicitResult = serde_json::from_str(r#"{"action": "decline"}"#)?;
    /// assert_eq!(answer.action, ElicitAction::Decline);
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    ElicitAction {
        /// Submitted the form, or agreed to visit the page.
        Accept = "accept",
        /// Said no.
        Decline = "decline",
        /// Dismissed it.
        Cancel = "cancel",
    }
}
