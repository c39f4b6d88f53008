pub mod http_client;
mod http_server;
mod negotiation;
mod sessions;
mod stdio;
