//! Serves the order desk on stdio or, given an address such as `127.0.0.1:8081`, over HTTP.

use toolbus::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    match std::env::args().nth(1) {
        Some(flag) if flag.starts_with('-') => Err(Error::msg("usage: order-desk [ADDRESS], such as 127.0.0.1:8081")),
        Some(address) => order_desk::server().serve_http(&address).await,
        None => order_desk::server().serve_stdio().await,
    }
}
