//! Opening a connection: TCP, a proxy if there is one, and TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use http::uri::Scheme;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use toolbus_core::{BoxFuture, Error, ErrorKind, Result};
use tower_service::Service;

use super::addresses::{PRIVATE, Resolver, is_public};
use super::{Options, Proxy};
use crate::body::BoxError;
use crate::tls::{provider, without_bom};

pub(super) type Connector = HttpsConnector<Route>;

/// The connector for one origin, and the `Proxy-Authorization` that each request then needs.
pub(super) fn connector(target: &Uri, options: &Options) -> Result<(Connector, Option<HeaderValue>)> {
    let (proxy, is_secure) = (proxy_for(target, &options.proxy)?, target.scheme() == Some(&Scheme::HTTPS));
    // An address is not resolved, and behind a proxy no name is.
    let host = target.host().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    if options.public_only
        && (host.parse().is_ok_and(|address| !is_public(address)) || host.rsplit('.').next() == Some("localhost"))
    {
        return Err(Error::new(ErrorKind::Unauthorized, format!("will not connect to {host}: {PRIVATE}")));
    }
    let (public_only, fixed) = (options.public_only && proxy.is_none(), options.address.filter(|_| proxy.is_none()));
    let mut tcp = HttpConnector::new_with_resolver(Resolver { public_only, fixed });
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    // A subscription is silent for long, so only probes show that its peer is gone.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(10)));
    tcp.set_keepalive_retries(Some(3));
    let authorization = proxy.as_ref().filter(|_| !is_secure).and_then(Intercept::basic_auth).cloned();
    let tls = HttpsConnectorBuilder::new().with_tls_config(tls(is_secure, &options.authorities)?);
    let connector = tls.https_or_http().enable_all_versions().wrap_connector(Route { tcp, proxy, is_secure });
    Ok((connector, authorization))
}

fn tls(is_used: bool, authorities: &[Vec<u8>]) -> Result<ClientConfig> {
    static SYSTEM: LazyLock<RootCertStore> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    });
    let mut roots = if is_used { SYSTEM.clone() } else { RootCertStore::empty() };
    for pem in authorities {
        let text = without_bom(pem);
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>().unwrap_or_default();
        if !matches!(roots.add_parsable_certificates(certificates), (1.., 0)) {
            let message = "the extra CA is not a PEM certificate; it must hold `-----BEGIN CERTIFICATE-----` blocks";
            return Err(Error::new(ErrorKind::Setup, message));
        }
    }
    let builder = ClientConfig::builder_with_provider(provider());
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
}

fn proxy_for(target: &Uri, setting: &Proxy) -> Result<Option<Intercept>> {
    let host = target.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let unusable = || Error::new(ErrorKind::Setup, "the proxy must have the form http://[USER:PASSWORD@]HOST:PORT");
    let proxy = match setting {
        Proxy::Environment if !is_loopback => Matcher::from_env().intercept(target),
        Proxy::Given(url) => Some(Matcher::builder().all(url.clone()).build().intercept(target).ok_or_else(unusable)?),
        _ => None,
    };
    match proxy {
        Some(proxy) if proxy.uri().scheme() != Some(&Scheme::HTTP) => Err(unusable()),
        proxy => Ok(proxy),
    }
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
            let forwards = proxy.is_some() && !is_secure;
            let io = match proxy {
                None => tcp.call(target).await?,
                Some(proxy) if forwards => tcp.call(proxy.uri().clone()).await?,
                Some(proxy) => {
                    let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                    proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth).call(target).await?
                }
            };
            Ok(Socket { io, forwards })
        })
    }
}

/// A connection that tells hyper whether its far end is a proxy that wants whole URLs.
pub(super) struct Socket {
    io: TokioIo<TcpStream>,
    forwards: bool,
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.forwards)
    }
}

impl Read for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, into)
    }
}

impl Write for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        all: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, all)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
