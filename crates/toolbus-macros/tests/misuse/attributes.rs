#![allow(unused)]
use toolbus::prelude::*;

#[tool(readonly)]
async fn unknown_option() {}

#[tool(read_only = true)]
async fn wrong_shape() {}

#[tool(read_only, destructive)]
async fn contradiction() {}

#[tool("name")]
async fn bare_name() {}

#[resource]
async fn no_uri() {}

#[tool]
async fn unknown_bound(#[arg(max = 5)] n: u8) {}

#[tool]
async fn generic<T>(value: T) {}

#[tool]
async fn borrowed_inside(note: Option<&str>) {}

#[tool]
async fn pattern((a, b): (u8, u8)) {}

#[tool]
async fn foreign(#[serde(default)] n: u8) {}

#[tool]
struct NoFunction;

struct Counter;

impl Counter {
    #[tool]
    async fn without_items(&self) {}
}

#[items]
impl Counter {
    #[tool]
    async fn exclusive(&mut self) {}
}

#[items]
mod empty {}

fn main() {}
