//! What the client's and the server's TLS share.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The program's own provider, or else ring.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring builds in seconds; a program that wants post-quantum TLS installs a provider")]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    CryptoProvider::get_default().cloned().unwrap_or_else(ring)
}

/// Windows editors put a byte order mark before the first block.
pub(crate) fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}
