//! The commands that are a client of any MCP server.

mod arguments;
mod call;
mod content;
mod fetch;
mod list;
mod progress;
mod questions;
mod shape;
mod target;
mod task;

use toolbus::{Error, ErrorKind};

pub(crate) use self::call::Call;
pub(crate) use self::fetch::{Prompt, Read};
pub(crate) use self::list::List;
pub(crate) use self::target::{Place, Target, interruptible};
pub(crate) use self::task::Task;

/// The end of each such command's help.
pub(crate) fn help(examples: &str) -> String {
    format!(
        "TARGET is a server's URL, or a toolbus.toml or a client's list of servers. In its place, a command after `--`
starts a server. A URL gets the token in TOOLBUS_TOKEN, or else the one that `toolbus login` saved.

Exit codes: 1 the tool or the server reports a failure, 2 the command line is wrong, 3 the connection failed

Examples:
{examples}"
    )
}

pub(crate) fn exit_code(error: &Error) -> u8 {
    use ErrorKind::*;
    match error.kind() {
        Unauthorized | UnsupportedVersion => 3,
        _ if error.remote_code().is_some() => 1,
        InvalidParams | Setup => 2,
        Unavailable | Disconnected | Timeout | BudgetSpent | Protocol | InvalidRequest | Overloaded | Limit => 3,
        Cancelled => 130,
        _ => 1,
    }
}
