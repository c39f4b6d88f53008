//! `toolbus keys`.

use http::Method;
use toolbus::serde_json::{Value, json};
use toolbus::{Json, Object, Result};

use crate::admin::{AdminApi, with_query};
use crate::terminal::{one_line, print, print_json, print_table, say, warn};

#[derive(clap::Args)]
#[command(after_help = "It needs an operator's key in TOOLBUS_ADMIN_KEY, or signs you in as `toolbus approvals` does.
`create` and `rotate` print only the key on standard output. It cannot be shown again.

Examples:
  toolbus keys create --tenant acme --name ci --expires 90d
  toolbus keys rotate ci --tenant acme --overlap 1h
  toolbus keys revoke ci --tenant acme")]
pub(crate) struct Keys {
    #[command(subcommand)]
    action: Option<Action>,
    /// The key's tenant. With `list`, show only this tenant's keys
    #[arg(long, global = true, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    api: AdminApi,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the keys, and when each was last used (the default)
    List,
    /// Make a key
    Create {
        /// The key's name. Rules, groups and the audit log know the caller by it
        #[arg(long)]
        name: String,
        /// How long the key lasts, such as 90d [default: it never expires]
        #[arg(long, value_name = "WHEN")]
        expires: Option<String>,
        /// Give it this scope; may be repeated [default: those of its tenant]
        #[arg(long, value_delimiter = ',')]
        scope: Option<Vec<String>>,
        /// Limit it to this toolset; may be repeated [default: all that its tenant has]
        #[arg(long, value_delimiter = ',')]
        toolset: Option<Vec<String>>,
    },
    /// Give a key a new secret
    Rotate {
        /// The key's name
        name: String,
        /// How long the old secret still works, such as 1h [default: it stops at once]
        #[arg(long, value_name = "DURATION")]
        overlap: Option<String>,
        /// How long the new secret lasts [default: it expires when the old one would have]
        #[arg(long, value_name = "WHEN")]
        expires: Option<String>,
    },
    /// Revoke a key, on all replicas
    Revoke {
        /// The key's name
        name: String,
    },
}

impl Keys {
    pub async fn run(self) -> Result<()> {
        let in_tenant = |path: &str| with_query(path, [("tenant", self.tenant.as_deref())]);
        let of = |name: &str, verb: &str| {
            in_tenant(&format!(
                "/keys/{}/{verb}",
                String::from_iter(url::form_urlencoded::byte_serialize(name.as_bytes()))
            ))
        };
        let (path, body) = match &self.action {
            None | Some(Action::List) => return self.list(self.api.list(&in_tenant("/keys"), "keys").await?),
            Some(Action::Create { name, expires, scope, toolset }) => (
                "/keys".into(),
                json!({ "name": name, "tenant": self.tenant, "expires": expires, "scopes": scope, "toolsets": toolset }),
            ),
            Some(Action::Rotate { name, overlap, expires }) => {
                (of(name, "rotate"), json!({ "overlap": overlap, "expires": expires }))
            }
            Some(Action::Revoke { name }) => (of(name, "revoke"), json!({})),
        };
        let key = self.api.ask(Method::POST, &path, body.to_string()).await?;
        key.get_str("warning").iter().for_each(|warning| warn(warning));
        let name = one_line(&key.get_str("name").unwrap_or_default());
        match key.get_str("key") {
            _ if self.api.json => print_json(&key.clone().into()),
            Some(secret) => {
                let end = key.get_str("expires").map_or("never expires".into(), |time| format!("expires at {time}"));
                say(&format!("The key of {name} {end}. Save it now, since it cannot be shown again.\n"));
                print(&secret);
            }
            None => say(&format!("The key of {name} is revoked.\n")),
        }
        Ok(())
    }

    fn list(&self, answer: Object) -> Result<()> {
        let row = |key: &Value| {
            let text = |member: &str, usual: &str| match &key[member] {
                Value::String(text) => text.clone(),
                Value::Array(all) => Vec::from_iter(all.iter().filter_map(Value::as_str)).join(","),
                _ if key["source"] == "config" => String::new(),
                _ => usual.into(),
            };
            let state = if key["is_expired"] == true { "expired".into() } else { text("expires", "never") };
            let old = key["old_secret_ends"].as_str().map_or(String::new(), |end| format!(" (old secret: {end})"));
            let state = state + &old;
            let own = [text("tenant", ""), text("name", ""), text("source", ""), state, text("last_used", "never")];
            own.into_iter().chain([text("toolsets", ""), text("scopes", "")]).collect()
        };
        match answer.get("keys").map_or(Ok(Vec::new()), Json::decode::<Vec<Value>>)? {
            _ if self.api.json => print_json(&answer.into()),
            all if all.is_empty() => say("There are no keys.\n"),
            all => print_table(
                &["TENANT", "NAME", "KEPT IN", "EXPIRES", "LAST USED", "TOOLSETS", "SCOPES"],
                &Vec::from_iter(all.iter().map(row)),
            ),
        }
        Ok(())
    }
}
