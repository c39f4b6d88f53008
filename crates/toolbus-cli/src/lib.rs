//! The `toolbus` command. Its flags are its interface; this library is not one.

mod serve;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use toolbus::Result;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// One MCP endpoint in front of many servers.
#[derive(Parser)]
#[command(name = "toolbus", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// What to log: a level, or a list such as "warn,toolbus::stderr=info"
    #[arg(long, global = true, env = "TOOLBUS_LOG", default_value = "info", value_name = "FILTER")]
    log: Targets,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(serve::Serve),
}

/// Runs the command that the process's arguments name.
#[doc(hidden)]
pub fn run() -> ExitCode {
    let Arguments { command, log } = Arguments::parse();
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    // A program that embeds the command may have a subscriber of its own.
    let _ = tracing_subscriber::registry().with(layer).with(log).try_init();
    match execute(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(&format!("error: {error:#}\n"));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    let mut runtime = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = match command {
        Command::Serve(serve) => runtime.block_on(serve.run()),
    };
    // A name lookup or a write that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(100));
    outcome
}

/// Writes to standard error, which may be closed. Standard output can be the protocol's.
fn say(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
