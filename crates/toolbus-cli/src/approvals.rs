//! `toolbus approvals`.

use http::Method;
use toolbus::serde_json::json;
use toolbus::{Json, Object, Result};

use crate::admin::AdminApi;
use crate::terminal::{print, print_json};

#[derive(clap::Args)]
#[command(after_help = "The key is read from TOOLBUS_ADMIN_KEY. It is one of those under [admin.keys] in the config.
Without it, you sign in with your browser if the config has [admin.groups].

Examples:
  toolbus approvals                   Show the calls that wait for your decision
  toolbus approvals approve 3f9c21d07ab4
  toolbus approvals deny 3f9c21d07ab4 --reason 'Refund only the shipping'")]
pub(crate) struct Approvals {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    api: AdminApi,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the calls that wait for your decision (the default)
    List,
    /// Let a call run, once
    Approve(Decision),
    /// Refuse a call
    Deny(Decision),
}

#[derive(clap::Args)]
struct Decision {
    /// The approval's id
    #[arg(value_parser = id)]
    id: String,
    /// Why you decide so. It goes into the audit log, and the caller is told the reason for a denial
    #[arg(long)]
    reason: Option<String>,
}

fn id(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_plain.then(|| text.into()).ok_or("it must be hex digits, as `toolbus approvals` shows them")
}

impl Approvals {
    pub async fn run(self) -> Result<()> {
        let (method, path, body) = match &self.action {
            None | Some(Action::List) => (Method::GET, String::new(), String::new()),
            Some(Action::Approve(it)) => {
                (Method::POST, format!("/{}/approve", it.id), json!({ "reason": it.reason }).to_string())
            }
            Some(Action::Deny(it)) => {
                (Method::POST, format!("/{}/deny", it.id), json!({ "reason": it.reason }).to_string())
            }
        };
        let answer = match method {
            Method::GET => self.api.list("/approvals", "approvals").await?,
            _ => self.api.ask(method, &format!("/approvals{path}"), body).await?,
        };
        match answer.get("approvals").map(Json::to_array).transpose()? {
            _ if self.api.json => print_json(&answer.into()),
            Some(all) if all.is_empty() => print("Nothing waits for your decision."),
            Some(all) => all.iter().try_for_each(|one| show(&one.to_object()?))?,
            None => show(&answer)?,
        }
        Ok(())
    }
}

fn show(approval: &Object) -> Result<()> {
    // Each is one line, so that no text can pass for another member.
    let text = |key| approval.get_str(key).unwrap_or_default().replace(char::is_control, " ");
    let list = |key| approval.get(key).map_or(Ok(Vec::new()), Json::decode::<Vec<String>>);
    let (requester, tenant) =
        (list("requester")?.join(", "), approval.get_str("tenant").map(|name| format!(" of {name}")));
    let requester =
        if requester.is_empty() { "an anonymous caller".into() } else { requester } + &tenant.unwrap_or_default();
    print(&format!("{}  {}  {}", text("id"), text("status"), text("tool")));
    print(&format!("  by {}, until {}", requester.replace(char::is_control, " "), text("expires")));
    list("messages")?.iter().for_each(|message| print(&format!("  {message}")));
    print(&format!("  {}", approval.get("arguments").map_or("", Json::text)));
    Ok(())
}
