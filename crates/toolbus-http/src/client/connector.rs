//! Opening a connection: TCP, a proxy if there is one, and TLS.

use std::task::{Context, Poll};
use std::time::Duration;

use http::uri::Scheme;
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use toolbus_core::{BoxFuture, Result};
use tower_service::Service;

use super::Options;
use super::addresses::Resolver;
use super::pool::Pool;
use crate::body::BoxError;

pub(super) type Connector = HttpsConnector<Route>;
pub(super) type Stream = MaybeHttpsStream<Socket>;
type Socket = TokioIo<TcpStream>;

/// The pool for one origin, and the `Proxy-Authorization` that each request then needs.
pub(super) fn pool(target: &Uri, options: &Options) -> Result<(Pool, Option<HeaderValue>)> {
    let (proxy, is_secure) = (options.network.proxy_for(target)?, target.scheme() == Some(&Scheme::HTTPS));
    let resolver = options.network.resolver_for(target, proxy.is_some())?;
    let mut tcp =
        HttpConnector::new_with_resolver(Resolver { fixed: options.address.filter(|_| proxy.is_none()), ..resolver });
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    // A subscription is silent for long, so only probes show that its peer is gone.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(10)));
    tcp.set_keepalive_retries(Some(3));
    let authorization = proxy.as_ref().filter(|_| !is_secure).and_then(Intercept::basic_auth).cloned();
    let is_forwarded = proxy.is_some() && !is_secure;
    let tls = HttpsConnectorBuilder::new().with_tls_config(options.network.tls(is_secure)?);
    let connector = tls.https_or_http().enable_all_versions().wrap_connector(Route { tcp, proxy, is_secure });
    Ok((Pool::new(connector, is_forwarded), authorization))
}

/// The way to the server below TLS.
#[derive(Clone)]
pub(super) struct Route {
    tcp: HttpConnector<Resolver>,
    proxy: Option<Intercept>,
    is_secure: bool,
}

impl Service<Uri> for Route {
    type Response = Socket;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Socket, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let Self { mut tcp, proxy, is_secure } = self.clone();
        Box::pin(async move {
            Ok(match proxy {
                None => tcp.call(target).await?,
                Some(proxy) if !is_secure => tcp.call(proxy.uri().clone()).await?,
                Some(proxy) => {
                    let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                    proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth).call(target).await?
                }
            })
        })
    }
}
