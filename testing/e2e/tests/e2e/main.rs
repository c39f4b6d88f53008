//! Tests over real transports and processes. Names such as `s9_` and `g4_` group the tests of one
//! kind of fault; `docs/contributing/testing.md` lists them.
#![cfg(unix)]

mod auth;
mod cli;
mod console;
mod context;
mod docs;
mod embedding;
mod extensions;
mod gateway;
mod host;
mod interop;
#[cfg(target_os = "linux")]
mod kubernetes;
mod management;
mod openapi;
mod orchestration;
mod protection;
mod rules;
mod schema;
mod scripts;
mod sdk;
mod search;
mod spec;
#[cfg(target_os = "linux")]
mod stress;
mod support;
mod surface;
mod tasks;
mod tenants;
mod transparency;
mod transports;
