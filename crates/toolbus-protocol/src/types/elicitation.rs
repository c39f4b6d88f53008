//! Questions to the user.

use super::{Map, open_enum, wire_struct};
use crate::Json;

wire_struct! {
    /// A question to the user: a form to fill in, or a page to visit.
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
    ElicitMode {
        /// In a form that the client shows.
        Form = "form",
        /// On a web page, out of the client's sight.
        Url = "url",
    }
}

wire_struct! {
    /// The user's answer.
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
    ElicitAction {
        /// Submitted the form, or agreed to visit the page.
        Accept = "accept",
        /// Said no.
        Decline = "decline",
        /// Dismissed it.
        Cancel = "cancel",
    }
}
