//! TLS as libpq's `sslmode` asks for it. Most of its modes encrypt, and verify less than TLS usually does.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::settings::trusted_roots;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug)]
pub(super) struct Tls {
    pub config: Arc<ClientConfig>,
    pub is_required: bool,
}

#[derive(Debug)]
struct Verifier {
    mode: SslMode,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Tls {
    /// `ca` has the certificates to trust in place of the system's, in PEM.
    #[allow(
        deprecated,
        reason = "the other provider has post-quantum ciphers, but takes minutes of C to build"
    )]
    pub fn new(mode: SslMode, ca: Option<&str>) -> Option<Self> {
        if mode == SslMode::Disable {
            return None;
        }
        let roots = if mode >= SslMode::VerifyCa { trusted_roots(ca) } else { RootCertStore::empty() };
        let verifier = Verifier {
            mode,
            roots,
            algorithms: crypto::ring::default_provider().signature_verification_algorithms,
        };
        let config = ClientConfig::builder().dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        Some(Self { config: Arc::new(config.with_no_client_auth()), is_required: mode >= SslMode::Require })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.mode >= SslMode::VerifyCa {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(
                &own,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.mode == SslMode::VerifyFull {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
