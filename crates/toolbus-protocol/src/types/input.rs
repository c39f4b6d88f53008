//! Results that ask the client for input, and roots.

use std::collections::BTreeMap;

use super::{ClientCapabilities, Map, wire_struct};
use crate::{Json, Method, Payload};

wire_struct! {
    /// A result that asks for input and a retry.
    ///
    /// ```
    /// # use std::collections::BTreeMap;
    /// # use toolbus_protocol::{Method, Payload, types::{InputRequest, InputRequired}};
    /// let questions = BTreeMap::from([("folders".to_owned(), InputRequest::new(Method::ListRoots))]);
    /// let result = Payload::try_from(InputRequired::new().input_requests(questions))?;
    /// assert!(result.is_input_required());
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    #[derive(Default)]
    InputRequired {} optional {
        /// The questions. The retry answers each under the same key.
        input_requests: BTreeMap<String, InputRequest>,
        /// Opaque text that the retry must repeat.
        request_state: String,
    }
}

impl TryFrom<InputRequired> for Payload {
    type Error = serde_json::Error;

    fn try_from(result: InputRequired) -> serde_json::Result<Self> {
        let mut payload = Self::encode(&result)?;
        payload.fields.set("resultType", "input_required");
        Ok(payload)
    }
}

wire_struct! {
    /// One question to the client.
    ///
    /// ```
    /// # use toolbus_protocol::{Json, Method, types::{ElicitParams, InputRequest}};
    /// let question = InputRequest::new(Method::Elicit).params(Json::encode(&ElicitParams::new("Go on?"))?);
    /// assert!(question.needs().unwrap().elicitation.is_some());
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    InputRequest {
        /// Elicitation, sampling or roots.
        method: Method,
    } optional {
        /// The params of that method.
        params: Json,
    }
}

impl InputRequest {
    /// The capability that a client must have declared to be asked this. `None` for a method
    /// that is no question.
    pub fn needs(&self) -> Option<ClientCapabilities> {
        let params = self.params.as_ref().and_then(|params| params.to_object().ok());
        let params = params.unwrap_or_default();
        let option = |name: &str| Map::from_iter([(name.to_owned(), Map::new().into())]);
        let needed = ClientCapabilities::new();
        Some(match self.method {
            Method::Elicit => needed.elicitation(option(params.get_str("mode").as_deref().unwrap_or("form"))),
            Method::Sample if params.get("tools").or(params.get("toolChoice")).is_some() => {
                needed.sampling(option("tools"))
            }
            Method::Sample => needed.sampling(Map::new()),
            Method::ListRoots => needed.roots(Map::new()),
            _ => return None,
        })
    }
}

wire_struct! {
    /// A folder or file that the client works in.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::Root;
    /// let root = Root::new("file:///srv/shop").name("Shop");
    /// assert_eq!(json!(root), json!({ "uri": "file:///srv/shop", "name": "Shop" }));
    /// ```
    Root {
        /// A `file:` URI.
        uri: String,
    } optional {
        /// A name for people.
        name: String,
        /// Metadata.
        meta as "_meta": Map,
    }
}

wire_struct! {
    /// The answer to `roots/list`.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ListRootsResult, Root};
    /// let answer = ListRootsResult::new([Root::new("file:///srv/shop")]);
    /// assert_eq!(json!(answer), json!({ "roots": [{ "uri": "file:///srv/shop" }] }));
    /// ```
    ListRootsResult {
        /// The roots.
        roots: Vec<Root>,
    } optional {}
}
