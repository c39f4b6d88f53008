//! The `toolbus` command. Its flags are its interface; this library is not one.

mod admin;
mod approvals;
mod check;
mod client;
mod connections;
mod explain;
mod import;
mod keys;
mod lint;
mod login;
mod pin;
mod preview;
#[cfg(unix)]
mod process;
mod serve;
mod store;
mod terminal;
mod usage;

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind as Misuse};
use clap::{CommandFactory, Parser, Subcommand};
use toolbus::telemetry::Telemetry;
use toolbus::{Error, ErrorKind, Result};

use crate::terminal::print;

/// One MCP endpoint in front of many servers, and a client for any of them.
#[derive(Parser)]
#[command(
    name = "toolbus",
    version,
    after_help = "Examples:
  toolbus serve .mcp.json --console               Serve your editor's servers, and watch their calls
  toolbus list https://example.com/mcp            See what a server offers
  toolbus call greet name=Ada -- ./hello-server   Start a server, and call a tool"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// What to log: a level such as "info", or a list such as "warn,toolbus::stderr=info". "info" logs each call
    /// [default: "info,toolbus::call=off" for serve, and warnings for other commands]
    #[arg(long, global = true, env = "TOOLBUS_LOG", value_name = "FILTER", help_heading = "Log")]
    log: Option<String>,
    /// How to write the log
    #[arg(long, global = true, env = "TOOLBUS_LOG_FORMAT", default_value = "text", value_parser = ["text", "json"])]
    #[arg(value_name = "FORMAT", help_heading = "Log")]
    log_format: String,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(serve::Serve),
    /// Find every fault in a config, without starting anything
    Check(check::Check),
    /// Print a client's list of servers as a toolbus.toml
    Import(import::Import),
    /// Show a server's tools, prompts and resources
    List(client::List),
    /// Call a tool
    Call(client::Call),
    /// Read a resource
    Read(client::Read),
    /// Fill in a prompt
    Prompt(client::Prompt),
    /// Get, wait for or cancel a task
    Task(client::Task),
    /// Find what would break a server in real hosts
    Lint(lint::Lint),
    /// Sign in to a protected server, and save the token
    Login(login::Login),
    /// Say why the gateway would allow or refuse a call
    Explain(explain::Explain),
    /// Record the upstreams' tools in the lock file
    Pin(pin::Pin),
    /// List, approve or deny the calls that wait for approval
    Approvals(approvals::Approvals),
    /// Make, list, rotate or revoke callers' keys at a gateway
    Keys(keys::Keys),
    /// Show who has called what at a gateway
    Usage(usage::Usage),
    /// List or remove the accounts that users have connected at a gateway
    Connections(connections::Connections),
    /// Copy a gateway's data to another store
    Store(store::Store),
    /// Print the shell completion script
    #[command(after_help = "Examples:
  toolbus completions bash > ~/.local/share/bash-completion/completions/toolbus
  toolbus completions fish > ~/.config/fish/completions/toolbus.fish
  echo 'source <(toolbus completions zsh)' >> ~/.zshrc")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// How it reaches a server, if it is a client of one.
    fn target(&self) -> Option<&client::Target> {
        match self {
            Self::List(client::List { target, .. })
            | Self::Call(client::Call { target, .. })
            | Self::Read(client::Read { target, .. })
            | Self::Prompt(client::Prompt { target, .. })
            | Self::Task(client::Task { target, .. })
            | Self::Lint(lint::Lint { target, .. }) => Some(target),
            _ => None,
        }
    }
}

/// Runs the command that the process's arguments name.
#[doc(hidden)]
pub fn run() -> ExitCode {
    toolbus_gateway::run_script_if_asked();
    let Arguments { command, log, log_format } = Arguments::try_parse().unwrap_or_else(|error| with_tip(error).exit());
    #[cfg(unix)]
    if matches!(command, Command::Serve(_)) && std::process::id() == 1 {
        return process::run_as_init().unwrap_or_else(|error| {
            eprintln!("error: cannot run as a container's first process ({error}); start it with `--init`");
            ExitCode::FAILURE
        });
    }
    if matches!(command, Command::Serve(_)) {
        terminal::never_wait();
    }
    let (is_json, is_client) = (log_format == "json", command.target().is_some());
    let telemetry = match (log.as_deref(), &command) {
        (None, Command::Serve(_)) => Some("info,toolbus::call=off"),
        (None, _) if is_json => Some("warn"),
        (filter, _) => filter,
    };
    if telemetry.is_none() && !matches!(command, Command::Lint(_)) {
        terminal::show_warnings(command.target().is_some_and(|target| target.verbose));
    }
    let installed = telemetry.map(|filter| Telemetry::new("toolbus").filter(filter).json(is_json).install());
    let Err(error) = installed.transpose().and_then(|_flushed_at_the_end| execute(command, is_json)) else {
        return ExitCode::SUCCESS;
    };
    match is_json && tracing::enabled!(tracing::Level::ERROR) {
        true => tracing::error!("{error:#}"),
        false => terminal::complain(&format!("{error:#}")),
    }
    let _ = std::io::Write::flush(&mut toolbus::telemetry::Stderr);
    if is_client { client::exit_code(&error).into() } else { ExitCode::FAILURE }
}

/// Clap's own tip, to put an unknown flag after `--`, would make it a server's command.
fn with_tip(mut error: clap::Error) -> clap::Error {
    let words = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let (has, wrong) =
        (|word| words.iter().any(|it| it == word), error.get(ContextKind::InvalidArg).map(ToString::to_string));
    let tip = match (error.kind(), wrong) {
        (Misuse::UnknownArgument, Some(flag)) if flag.starts_with("--") && (has("call") || has("prompt")) => {
            format!("write an argument as {}=VALUE", &flag[2..])
        }
        (Misuse::UnknownArgument, Some(address)) if has("--console") && address.contains(':') => {
            format!("write --console={address}")
        }
        (Misuse::ValueValidation, _) if has("explain") => "the tool comes first; a config is named with --file".into(),
        _ => return error,
    };
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    error
}

fn execute(command: Command, is_log_json: bool) -> Result<()> {
    let mut runtime = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = match command {
        Command::Serve(serve) => runtime.block_on(serve.run(is_log_json)),
        Command::Check(check) => runtime.block_on(check.run()),
        Command::Import(import) => import.run(),
        Command::List(list) => runtime.block_on(list.run()),
        Command::Call(call) => runtime.block_on(call.run()),
        Command::Read(read) => runtime.block_on(read.run()),
        Command::Prompt(prompt) => runtime.block_on(prompt.run()),
        Command::Task(task) => runtime.block_on(task.run()),
        Command::Lint(lint) => runtime.block_on(lint.run()),
        Command::Login(login) => runtime.block_on(login.run()),
        Command::Explain(explain) => runtime.block_on(explain.run()),
        Command::Pin(pin) => runtime.block_on(pin.run()),
        Command::Approvals(approvals) => runtime.block_on(approvals.run()),
        Command::Connections(connections) => runtime.block_on(connections.run()),
        Command::Keys(keys) => runtime.block_on(keys.run()),
        Command::Usage(usage) => runtime.block_on(usage.run()),
        Command::Store(store) => runtime.block_on(store.run()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "toolbus", &mut script);
            print(&String::from_utf8_lossy(&script));
            Ok(())
        }
    };
    // A name lookup, a write or a question at the terminal that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(100));
    outcome.and(terminal::check_output())
}

/// The command line is at fault.
fn misuse(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidParams, message)
}

fn read_file(path: &std::path::Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| misuse(format!("cannot read {} ({error}); check the path", path.display())))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
