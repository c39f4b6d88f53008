//! The `toolbus` command. Its flags are its interface; this library is not one.

mod approvals;
mod check;
mod explain;
mod login;
mod pin;
mod serve;
mod task;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use toolbus::Result;
use toolbus::telemetry::Telemetry;

/// One MCP endpoint in front of many servers.
#[derive(Parser)]
#[command(name = "toolbus", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// What to log: "info" adds three events for each call; "warn,toolbus::stderr=info" is a list
    /// [default: "info,toolbus::call=off", or "warn" for explain, pin and task]
    #[arg(long, global = true, env = "TOOLBUS_LOG", value_name = "FILTER")]
    log: Option<String>,
    /// How to write the log
    #[arg(long, global = true, env = "TOOLBUS_LOG_FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(serve::Serve),
    /// Find every fault in a config, without starting anything
    Check(check::Check),
    /// Say why a call would be allowed or refused
    Explain(explain::Explain),
    /// Record the upstreams' tools in the lock file
    Pin(pin::Pin),
    /// Sign in to a protected server, and save the token
    Login(login::Login),
    /// Get, wait for or cancel a task on a server
    Task(task::Task),
    /// List, approve or deny the calls that a gateway holds
    Approvals(approvals::Approvals),
}

/// Runs the command that the process's arguments name.
#[doc(hidden)]
pub fn run() -> ExitCode {
    let Arguments { command, log, log_format } = Arguments::parse();
    let usual = match command {
        Command::Explain(_) | Command::Pin(_) | Command::Task(_) => "warn,toolbus::call=off",
        _ => "info,toolbus::call=off",
    };
    let telemetry = Telemetry::new("toolbus").filter(log.as_deref().unwrap_or(usual)).json(log_format == "json");
    match telemetry.install().and_then(|_flushed_at_the_end| execute(command, log_format == "json")) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            match log_format == "json" && tracing::enabled!(tracing::Level::ERROR) {
                true => tracing::error!("{error:#}"),
                false => say(&format!("error: {error:#}\n")),
            }
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command, is_log_json: bool) -> Result<()> {
    let mut runtime = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = match command {
        Command::Check(check) => check.run(),
        Command::Explain(explain) => runtime.block_on(explain.run()),
        Command::Pin(pin) => runtime.block_on(pin.run()),
        Command::Login(login) => runtime.block_on(login.run()),
        Command::Task(task) => runtime.block_on(task.run()),
        Command::Approvals(approvals) => runtime.block_on(approvals.run()),
        Command::Serve(serve) => runtime.block_on(serve.run(is_log_json)),
    };
    // A name lookup or a write that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(100));
    outcome
}

/// Writes to standard error, which may be closed. Standard output can be the protocol's.
fn say(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Writes a line of a command's answer to standard output, which may be a closed pipe.
fn print(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// A server's text must not steer the terminal.
fn plain(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), " ")
}

fn read_file(path: &std::path::Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| toolbus::Error::from(error).context(format!("cannot read {}", path.display())))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
