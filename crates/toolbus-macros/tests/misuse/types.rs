#![allow(unused)]
use toolbus::prelude::*;

struct Database;

#[tool]
async fn takes(database: Database) {}

#[tool]
async fn returns() -> Result<Database> {
    Ok(Database)
}

#[prompt]
async fn counts() -> u8 {
    1
}

fn main() {
    Server::new("a", "1").items(Database);
}
