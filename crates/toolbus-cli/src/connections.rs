//! `toolbus connections`.

use http::Method;
use toolbus::serde_json::{Value, json};
use toolbus::{Json, Result};

use crate::admin::AdminApi;
use crate::terminal::{print, print_json};

#[derive(clap::Args)]
#[command(after_help = "It needs an operator's key in TOOLBUS_ADMIN_KEY, or signs you in as `toolbus approvals` does.

Examples:
  toolbus connections                         Show who has connected which account
  toolbus connections remove ann@example.com  Remove all of Ann's accounts")]
pub(crate) struct Connections {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    api: AdminApi,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show who has connected which account (the default)
    List,
    /// Remove all accounts that one person has connected
    Remove {
        /// Their subject, email, user name, or the name of their key
        person: String,
        /// Their tenant, if several people have that name
        #[arg(long)]
        tenant: Option<String>,
    },
}

impl Connections {
    pub async fn run(self) -> Result<()> {
        let (answer, verb) = match &self.action {
            None | Some(Action::List) => (self.api.ask(Method::GET, "/connections", String::new()).await?, ""),
            Some(Action::Remove { person, tenant }) => {
                let body = json!({ "person": person, "tenant": tenant }).to_string();
                (self.api.ask(Method::POST, "/connections/remove", body).await?, "removed  ")
            }
        };
        match answer.get("connections").map_or(Ok(Vec::new()), Json::decode::<Vec<Value>>)? {
            _ if self.api.json => print_json(&answer.into()),
            all if all.is_empty() => print("Nobody has connected an account."),
            all => all.iter().for_each(|one| print(&format!("{verb}{}", line(one)))),
        }
        Ok(())
    }
}

fn line(connection: &Value) -> String {
    let owner =
        Vec::from_iter(connection["owner"].as_array().into_iter().flatten().filter_map(Value::as_str)).join(", ");
    let tenant = connection["tenant"].as_str().map_or(String::new(), |name| format!(" of {name}"));
    let [upstream, since] = ["upstream", "since"].map(|key| connection[key].as_str().unwrap_or_default());
    let state = if connection["works"] == true { "" } else { ", no longer works" };
    format!("{upstream}  {owner}{tenant}  since {since}{state}").replace(char::is_control, " ")
}
