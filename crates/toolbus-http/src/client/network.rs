//! The settings that every outgoing connection has, MCP or not: trusted certificates, the proxy, and which
//! addresses it may reach.

use std::error::Error as StdError;
use std::sync::{Arc, LazyLock};

use http::Uri;
use http::uri::Scheme;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use toolbus_core::overload::machine;
use toolbus_core::{Error, ErrorKind, Result};

use super::addresses::{PRIVATE, Resolver, is_public};
use super::trust::Pinning;
use crate::tls::{provider, without_bom};

#[derive(Clone, Default)]
pub(super) struct Network {
    pub authorities: Vec<Vec<u8>>,
    /// A client's certificates and its private key.
    pub identity: Option<Vec<u8>>,
    pub proxy: Proxy,
    pub public_only: bool,
}

#[derive(Clone, Default)]
pub(super) enum Proxy {
    #[default]
    Environment,
    Direct,
    Given(String),
}

fn host(target: &Uri) -> &str {
    target.host().unwrap_or_default().trim_matches(['[', ']'])
}

impl Network {
    /// The system's certificates are read only once TLS `is_used`.
    pub fn tls(&self, is_used: bool) -> Result<ClientConfig> {
        static SYSTEM: LazyLock<RootCertStore> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots
        });
        let mut roots = if is_used { SYSTEM.clone() } else { RootCertStore::empty() };
        let mut given = Vec::new();
        for pem in &self.authorities {
            let certificates =
                CertificateDer::pem_slice_iter(without_bom(pem)).collect::<Result<Vec<_>, _>>().unwrap_or_default();
            given.extend(certificates.clone());
            if !matches!(roots.add_parsable_certificates(certificates), (1.., 0)) {
                let message =
                    "the extra CA is not a PEM certificate; it must hold `-----BEGIN CERTIFICATE-----` blocks";
                return Err(Error::new(ErrorKind::Setup, message));
            }
        }
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = if given.is_empty() {
            builder.with_root_certificates(roots)
        } else {
            let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(Pinning { usual, given }))
        };
        let Some(pem) = self.identity.as_deref().map(without_bom) else { return Ok(builder.with_no_client_auth()) };
        let identity = CertificateDer::pem_slice_iter(pem)
            .collect::<Result<_, _>>()
            .ok()
            .zip(PrivateKeyDer::from_pem_slice(pem).ok());
        let message = "the client's certificate cannot be used; it must be PEM, and so must its private key";
        identity
            .and_then(|(chain, key)| builder.with_client_auth_cert(chain, key).ok())
            .ok_or_else(|| Error::new(ErrorKind::Setup, message))
    }

    pub fn proxy_for(&self, target: &Uri) -> Result<Option<Intercept>> {
        let host = host(target);
        let is_loopback = host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let unusable = || Error::new(ErrorKind::Setup, "the proxy must have the form http://[USER:PASSWORD@]HOST:PORT");
        let proxy = match &self.proxy {
            Proxy::Environment if !is_loopback => Matcher::from_env().intercept(target),
            Proxy::Given(url) => {
                Some(Matcher::builder().all(url.clone()).build_lossy().intercept(target).ok_or_else(unusable)?)
            }
            _ => None,
        };
        match proxy {
            Some(proxy) if proxy.uri().scheme() != Some(&Scheme::HTTP) => Err(unusable()),
            proxy => Ok(proxy),
        }
    }

    /// Fails if the URL itself shows that it is private and may not be. An address is not resolved, and behind
    /// a proxy no name is.
    pub fn resolver_for(&self, target: &Uri, is_proxied: bool) -> Result<Resolver> {
        let host = host(target).trim_end_matches('.');
        let is_private =
            host.parse().is_ok_and(|address| !is_public(address)) || host.rsplit('.').next() == Some("localhost");
        match self.public_only && is_private {
            true => Err(Error::new(ErrorKind::Unauthorized, format!("will not connect to {host}: {PRIVATE}"))),
            false => Ok(Resolver { public_only: self.public_only && !is_proxied, fixed: None }),
        }
    }
}

/// An error and its causes. An IO error's `source` skips the error that it wraps, so that one is put in.
fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

pub(super) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

/// A failure before anything was sent to `origin`.
pub(super) fn unreachable(origin: &str, error: &(dyn StdError + 'static)) -> Error {
    use CertificateError::*;
    if let Some(shortage) = causes(error).find_map(|cause| machine::shortage(cause.downcast_ref()?)) {
        return shortage;
    }
    let advice = match causes(error).find_map(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(fault)) => match fault {
            ExpiredContext { .. } | NotValidYetContext { .. } => "renew its certificate, or check this machine's clock",
            NotValidForNameContext { .. } => {
                "use a name that its certificate has, or make one with `-addext subjectAltName=DNS:NAME`"
            }
            _ => "give its own certificate, or that of the private CA which signed it (`ca`, or `Http::extra_ca`)",
        },
        _ => "check the URL, and that the server runs",
    };
    Error::new(ErrorKind::Unavailable, format!("cannot connect to {origin} ({}); {advice}", root_cause(error)))
}

/// Whether an HTTP/2 server has said that it did not begin the request: it refused the stream, or it went away
/// with an earlier one as its last.
pub(super) fn was_not_processed(error: &(dyn StdError + 'static)) -> bool {
    causes(error).find_map(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        let reason = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(reason)
    })
}

/// A failure after a request was sent to `origin`.
pub(super) fn broken(origin: &str, why: &dyn std::fmt::Display) -> Error {
    Error::new(ErrorKind::Disconnected, format!("the connection to {origin} broke before the response ({why})"))
}

pub(super) fn foreign_redirect(origin: &str, elsewhere: &str) -> Error {
    Error::new(
        ErrorKind::Unavailable,
        format!("{origin} redirects to {elsewhere}; if you trust that, use it as the URL"),
    )
}
