//! `toolbus check`.

use std::path::PathBuf;

use toolbus::{Error, Result};
use toolbus_gateway::Config;

use crate::counted;
use crate::terminal::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  toolbus check                                 Check toolbus.toml and the files that it includes
  toolbus check --schema > toolbus.schema.json  For completion: put `#:schema ./toolbus.schema.json` on line 1")]
pub(crate) struct Check {
    /// A toolbus.toml, or a client's list of servers
    #[arg(default_value = "toolbus.toml")]
    file: PathBuf,
    /// Print the JSON Schema of toolbus.toml instead
    #[arg(long, conflicts_with = "file")]
    schema: bool,
}

impl Check {
    pub fn run(self) -> Result<()> {
        if self.schema {
            print(&Config::schema());
            return Ok(());
        }
        let (findings, file) = (Config::check(&self.file)?, self.file.display());
        findings.faults.iter().for_each(|fault| print(&format!("error: {fault}")));
        findings.warnings.iter().for_each(|warning| print(&format!("warning: {warning}")));
        if !findings.faults.is_empty() {
            return Err(Error::msg(format!("{file} has {}", counted(findings.faults.len(), "fault"))));
        }
        print(&format!("{file} is valid, with {}", counted(findings.warnings.len(), "warning")));
        Ok(())
    }
}
