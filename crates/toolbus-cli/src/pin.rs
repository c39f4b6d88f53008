//! `toolbus pin`.

use std::path::PathBuf;

use toolbus::{Error, Result};
use toolbus_gateway::Config;

use crate::counted;
use crate::terminal::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  toolbus pin --dry-run             Show what has changed since the last pin
  toolbus pin --only orders/refund  Accept one tool as it is now
  toolbus pin                       Accept them all")]
pub(crate) struct Pin {
    /// A toolbus.toml that sets `pins`
    #[arg(default_value = "toolbus.toml")]
    file: PathBuf,
    /// Pin only the tools that match this pattern, such as "orders/*"; may be repeated
    #[arg(long, value_name = "UPSTREAM/NAME")]
    only: Vec<String>,
    /// Write nothing, and exit with 1 if anything differs
    #[arg(long)]
    dry_run: bool,
}

impl Pin {
    pub async fn run(self) -> Result<()> {
        let pinning = toolbus_gateway::pin(Config::load(&self.file)?, &self.only).await?;
        pinning.changes.iter().for_each(|change| print(change));
        let (path, changes) = (pinning.path.display(), counted(pinning.changes.len(), "change"));
        if !self.dry_run {
            pinning.save()?;
            print(&format!("Wrote {path}, with {changes}."));
        }
        if !pinning.failures.is_empty() {
            return Err(Error::msg(format!("some pins stay as they were:\n{}", pinning.failures.join("\n"))));
        }
        match (self.dry_run, pinning.changes.is_empty()) {
            (true, false) => return Err(Error::msg(format!("{path} lacks {changes}; `toolbus pin` accepts them"))),
            (true, true) => print(&format!("{path} is up to date.")),
            (false, _) => {}
        }
        Ok(())
    }
}
