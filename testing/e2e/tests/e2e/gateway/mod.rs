mod bridging;
mod catalog;
mod command;
mod config;
mod questions;
mod resources;
mod settings;
mod supervision;
