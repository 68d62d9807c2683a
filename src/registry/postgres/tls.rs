//! Whether a connection is encrypted, and whether the server must prove who it is.

use std::path::Path;
use std::sync::Arc;

use dronekeeper_api::excerpt;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Address;
use crate::registry::Fault;

pub(super) struct Tls {
    pub(super) mode: SslMode,
    pub(super) connector: MakeRustlsConnect,
}

impl Tls {
    /// As with psql, the URL's `sslmode` outranks `PGSSLMODE`. Unlike psql, it sends no clear text
    /// to another host unless one of them allows that.
    pub(super) fn of(address: &Address) -> Result<Self, Fault> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        // It has no say over a mode in the URL.
        let root_file = variable("PGSSLROOTCERT").filter(|_| address.ssl_mode.is_none());
        let (mode, verifies) = match (address.ssl_mode, variable("PGSSLMODE").as_deref()) {
            (Some(mode), _) => (mode, mode == SslMode::Require),
            (None, Some("disable")) => (SslMode::Disable, false),
            (None, None) if !address.is_local() => (SslMode::Require, root_file.is_some()),
            (None, None | Some("allow" | "prefer")) => (SslMode::Prefer, false),
            (None, Some("require")) => (SslMode::Require, root_file.is_some()),
            (None, Some("verify-ca" | "verify-full")) => (SslMode::Require, true),
            (None, Some(other)) => {
                return Err(Fault::Database(format!(
                    "PGSSLMODE is `{}`, and must be disable, allow, prefer, require, verify-ca or \
                     verify-full",
                    excerpt(other)
                )));
            }
        };
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| Fault::Database(error.to_string()))?;
        // Channel binding proves nothing about a certificate that anyone could have shown.
        let builder = if verifies || address.config.get_channel_binding() == ChannelBinding::Require
        {
            builder.with_root_certificates(authorities(root_file.as_deref()))
        } else {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer))
        };
        Ok(Self { mode, connector: MakeRustlsConnect::new(builder.with_no_client_auth()) })
    }
}

/// Those in `file`, or else in `SSL_CERT_FILE`, or else the system's.
fn authorities(file: Option<&str>) -> RootCertStore {
    let found = match file {
        None | Some("system") => load_native_certs(),
        Some(file) => load_certs_from_paths(Some(Path::new(file)), None),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    roots
}

/// Encrypts against eavesdroppers, and believes whoever answers.
///
/// Signatures are not checked either. They would prove only that the server owns a certificate that
/// nobody vouches for, and rustls cannot read the key from one of X.509's version 1.
#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider().signature_verification_algorithms.supported_schemes()
    }
}
