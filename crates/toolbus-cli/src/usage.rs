//! `toolbus usage`.

use std::io::Write;

use http::Method;
use toolbus::{Json, Result};

use crate::admin::{AdminApi, with_query};
use crate::terminal::{print_json, print_table, say};

#[derive(clap::Args)]
#[command(after_help = "It needs an operator's key in TOOLBUS_ADMIN_KEY, or signs you in as `toolbus approvals` does.

Examples:
  toolbus usage --since 7d --by tenant,tool
  toolbus usage --since 2026-03-01 --until 2026-04-01 --by principal --csv > march.csv")]
pub(crate) struct Usage {
    /// The start of the period: a time before now such as 7d, or a date in UTC
    #[arg(long, value_name = "WHEN", default_value = "7d")]
    since: String,
    /// The end of the period, written like --since. That date is not included [default: now]
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// What to group by
    #[arg(long, value_delimiter = ',', default_value = "tenant", value_name = "LIST")]
    #[arg(value_parser = ["tenant", "principal", "upstream", "tool", "hour", "day"])]
    by: Vec<String>,
    /// Only this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only this subject, email or key name
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// Only this upstream
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    api: AdminApi,
}

impl Usage {
    pub async fn run(self) -> Result<()> {
        let by = self.by.join(",");
        let params = [
            ("since", Some(&*self.since)),
            ("until", self.until.as_deref()),
            ("by", Some(&*by)),
            ("tenant", self.tenant.as_deref()),
            ("principal", self.principal.as_deref()),
            ("upstream", self.upstream.as_deref()),
            ("format", self.csv.then_some("csv")),
        ];
        let path = with_query("/usage", params);
        if self.csv {
            return Ok(
                std::io::stdout().write_all(self.api.fetch(Method::GET, &path, String::new()).await?.as_bytes())?
            );
        }
        let report = self.api.list(&path, "rows").await?;
        let columns = report.get("columns").map_or(Ok(Vec::new()), Json::decode::<Vec<String>>)?;
        let cells = |row: &Json| -> Result<Vec<String>> {
            Ok(row.to_object()?.iter().map(|(_, cell)| cell.as_str().map_or(cell.to_string(), String::from)).collect())
        };
        match report.get("rows").map_or(Ok(Vec::new()), Json::to_array)? {
            _ if self.api.json => print_json(&report.into()),
            rows if rows.is_empty() => say("There were no calls in that time.\n"),
            rows => {
                let [since, until] = ["since", "until"].map(|key| report.get_str(key).unwrap_or("now".into()));
                say(&format!("From {since} until {until}:\n"));
                let heading = Vec::from_iter(columns.iter().map(|name| name.replace('_', " ").to_uppercase()));
                print_table(
                    &Vec::from_iter(heading.iter().map(String::as_str)),
                    &rows.iter().map(cells).collect::<Result<Vec<_>>>()?,
                );
            }
        }
        Ok(())
    }
}
