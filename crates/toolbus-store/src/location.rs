//! The URL of a store on the network. It may list several hosts, which a URL of the web cannot.
//!
//! No error quotes any of it, since a password with a stray sign spills into the other parts.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use toolbus_core::{Error, ErrorKind, Result};

use crate::key;

pub(crate) struct Location<'a> {
    /// All that comes before the `?`.
    pub base: &'a str,
    /// Those that nobody has taken yet.
    pub options: BTreeMap<String, String>,
    /// What a URL of its kind looks like.
    form: &'static str,
}

pub(crate) fn fault(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Setup, message)
}

impl<'a> Location<'a> {
    pub fn parse(url: &'a str, form: &'static str) -> Result<Self> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let mut location = Self { base, options: BTreeMap::new(), form };
        let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let option = option.split_once('=').and_then(|(name, value)| decode(name).zip(decode(value)));
            let (name, value) = option.ok_or_else(|| location.misshapen())?;
            location.options.insert(name, value);
        }
        Ok(location)
    }

    pub fn misshapen(&self) -> Error {
        fault(format!("the store's URL must read {}, with %XX for special characters in the password", self.form))
    }

    /// Takes an option that names a PEM file, and reads that.
    pub fn pem(&mut self, option: &str) -> Result<Option<Vec<u8>>> {
        let read = |path: String| match std::fs::read_to_string(&path) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
            Err(error) => Err(fault(format!("cannot read the store's `{option}`, {path} ({error})"))),
        };
        self.options.remove(option).map(read).transpose()
    }

    /// A client's certificates and its private key.
    pub fn identity(&mut self, [certificate, key]: [&str; 2]) -> Result<Option<[Vec<u8>; 2]>> {
        match (self.pem(certificate)?, self.pem(key)?) {
            (Some(certificate), Some(key)) => Ok(Some([certificate, key])),
            (None, None) => Ok(None),
            _ => Err(fault(format!(
                "`{certificate}` and `{key}` go together in the store's URL; they may name one file"
            ))),
        }
    }

    pub fn encryption_key(&mut self) -> Result<Option<[u8; 32]>> {
        self.options.remove("encryption_key").map(|path| key::read(path.as_ref())).transpose()
    }
}

/// Why TLS has failed, if that is what the error says.
pub(crate) fn tls_failure<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    error.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref()
}
