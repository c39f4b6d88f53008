//! `toolbus import`.

use std::path::PathBuf;

use toolbus::{Error, Result};
use toolbus_gateway::Config;

use crate::terminal::{print, warn};

#[derive(clap::Args)]
#[command(
    after_help = "It reads the files of Claude Desktop, Claude Code, VS Code, Cursor, Windsurf, Gemini CLI, Zed, Codex,
opencode, Continue and Goose. It does not fill in variables, so no value from the environment is printed.

Examples:
  toolbus import .vscode/mcp.json > toolbus.toml
  toolbus import ~/.codex/config.toml >> toolbus.toml
  toolbus import openapi.yaml >> toolbus.toml"
)]
pub(crate) struct Import {
    /// A client's list of servers, or an OpenAPI document
    file: PathBuf,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let (text, warnings) = Config::import(&self.file)?;
        warnings.iter().for_each(|warning| warn(warning));
        if text.is_empty() {
            return Err(Error::msg(format!(
                "{} lists no server that toolbus can reach; name another file",
                self.file.display()
            )));
        }
        print(&text);
        Ok(())
    }
}
