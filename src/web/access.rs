//! The API's bearer tokens and its TLS certificate.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use dronekeeper_api::{Invalid, read_text};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;

use crate::config::{ApiConfig, TlsConfig};

const LONGEST_TOKEN: u64 = 4096;
const LONGEST_PEM: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Right {
    Read,
    Order,
}

pub(crate) struct Access {
    pub(super) address: SocketAddr,
    token: String,
    read_token: Option<String>,
    is_demo: bool,
    pub(super) tls: Option<TlsAcceptor>,
}

impl Access {
    pub(crate) fn of(config: &ApiConfig) -> Result<Self, Invalid> {
        let read = |key, file: &Option<_>| {
            file.as_deref().map(|file: &Path| token_in(key, file)).transpose()
        };
        let token = read("token_file", &config.token_file)?.map_or_else(demo_token, Ok)?;
        let read_token = read("read_token_file", &config.read_token_file)?;
        let is_its_own = read_token.as_ref() != Some(&token);
        Invalid::unless(is_its_own, "read_token_file", "holds the same token as token_file")?;
        let tls = config.tls.as_ref().map(acceptor).transpose();
        let tls = tls.map_err(|error| error.within(&["tls"]))?;
        Ok(Self {
            address: config.address()?,
            token,
            read_token,
            is_demo: config.token_file.is_none(),
            tls,
        })
    }

    /// The right that the value of an `Authorization` header grants, if any.
    pub(super) fn right_of(&self, header: &str) -> Option<Right> {
        let (_, given) =
            header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
        let is = |token: &String| bool::from(token.as_bytes().ct_eq(given.trim().as_bytes()));
        match (is(&self.token), self.read_token.as_ref().is_some_and(is)) {
            (true, _) => Some(Right::Order),
            (false, reads) => reads.then_some(Right::Read),
        }
    }

    /// The token, if it was made up for a demo and so may be printed.
    pub(super) fn demo_token(&self) -> Option<&str> {
        self.is_demo.then_some(&self.token)
    }
}

fn contents(key: &str, file: &Path, limit: u64) -> Result<String, Invalid> {
    read_text(file, limit).map_err(|why| Invalid::new(key, format!("{} {why}", file.display())))
}

pub(crate) fn token_in(key: &str, file: &Path) -> Result<String, Invalid> {
    let text = contents(key, file, LONGEST_TOKEN)?;
    let token = text.trim_ascii();
    let is_one_word = !token.is_empty() && token.chars().all(|c| c.is_ascii_graphic());
    let rule =
        format!("{} must hold one word in ASCII, as from `openssl rand -hex 32`", file.display());
    Invalid::unless(is_one_word, key, &rule)?;
    Ok(token.to_owned())
}

pub(crate) fn random_bytes<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    default_provider().secure_random.fill(&mut bytes).ok().map(|()| bytes)
}

/// A random token. It is made once, so that the printed link still works after a reload.
fn demo_token() -> Result<String, Invalid> {
    static TOKEN: OnceLock<String> = OnceLock::new();
    let bytes = random_bytes()
        .ok_or_else(|| Invalid::new("token_file", "is required where there is no randomness"))?;
    Ok(TOKEN.get_or_init(|| format!("{:032x}", u128::from_le_bytes(bytes))).clone())
}

pub(crate) fn acceptor(tls: &TlsConfig) -> Result<TlsAcceptor, Invalid> {
    let chain = contents("cert_file", &tls.cert_file, LONGEST_PEM)?;
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .unwrap_or_default();
    Invalid::unless(!chain.is_empty(), "cert_file", "holds no certificate in PEM form")?;
    let key = contents("key_file", &tls.key_file, LONGEST_PEM)?;
    // The parser's error is dropped, as it could quote the key.
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| Invalid::new("key_file", "holds no unencrypted private key in PEM form"))?;
    let config = rustls::ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| {
            Invalid::new("key_file", format!("does not go with cert_file: {error}"))
        })?;
    Ok(Arc::new(config).into())
}
