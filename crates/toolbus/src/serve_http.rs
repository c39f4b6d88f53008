//! Serving over HTTP in one call.

use crate::Result;
use crate::server::{HttpServer, Server};

/// Adds `serve_http` to [`Server`]. The prelude brings it into scope.
///
/// ```no_run
/// # use toolbus::server::{ServeHttp, Server};
/// # async fn demo() -> toolbus::Result<()> {
/// Server::new("hello", "1.0.0").serve_http("127.0.0.1:8080").await
/// # }
/// ```
pub trait ServeHttp: sealed::Sealed {
    /// Serves `/mcp` and `/sse` at `address` until SIGTERM or SIGINT comes. To allow host names or
    /// to mount the server in an app of your own, use [`HttpServer`].
    ///
    /// ```no_run
    /// # use toolbus::prelude::*;
    /// # async fn demo() -> Result<()> {
    /// Server::new("hello", "1.0.0").serve_http("127.0.0.1:8080").await
    /// # }
    /// ```
    fn serve_http(self, address: &str) -> impl Future<Output = Result<()>> + Send;
}

impl ServeHttp for Server {
    async fn serve_http(self, address: &str) -> Result<()> {
        HttpServer::new(&self.build().await?).bind(address).await?.serve().await
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Server {}
}
