//! Reading certificates and keys.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::rustls::crypto::aws_lc_rs::sign::any_supported_type;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{Error, InconsistentKeys, RootCertStore};

use super::Loaded;
use crate::config::network::{Network, TlsFile};

fn certificates(path: &Path) -> Loaded<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    Ok(all.map_err(|error| format!("{}: {error}", path.display()))?)
}

fn private_key(path: &str, password: &str) -> Loaded<PrivateKeyDer<'static>> {
    let text = std::fs::read_to_string(path)?;
    if !text.contains("ENCRYPTED") {
        return Ok(PrivateKeyDer::from_pem_slice(text.as_bytes())?);
    }
    let (_, document) =
        pkcs8::SecretDocument::from_pem(&text).map_err(|_| "an encrypted key must be PKCS #8")?;
    let key = pkcs8::EncryptedPrivateKeyInfoRef::try_from(document.as_bytes())?.decrypt(password);
    Ok(PrivateKeyDer::Pkcs8(key.map_err(|_| "the password is wrong")?.as_bytes().to_vec().into()))
}

/// A certificate chain, and the key that goes with it.
pub fn identity(chain: &TlsFile, key: &TlsFile, password: &str) -> Loaded<Arc<SingleCertAndKey>> {
    if chain.path.is_empty() || key.path.is_empty() {
        return Err("TLS needs both a certificate and its key: set tls-cert-file and tls-key-file".into());
    }
    let signer = private_key(&key.path, password).and_then(|key| Ok(any_supported_type(&key)?));
    let signer = signer.map_err(|error| format!("{}: {error}", key.path))?;
    let identity = CertifiedKey::new(certificates(chain.path.as_ref())?, signer);
    match identity.keys_match() {
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(format!("{} is not the key of {}", key.path, chain.path).into())
        }
        Err(Error::NoCertificatesPresented) => Err(format!("{} holds no certificate", chain.path).into()),
        // A version 1 certificate cannot be checked here, and is the peer's to judge.
        _ => Ok(Arc::new(identity.into())),
    }
}

/// The authorities that a peer's certificate must come from.
pub fn roots(config: &Network) -> Loaded<Arc<RootCertStore>> {
    let (file, folder) = (&config.tls_ca_cert_file.path, &config.tls_ca_cert_dir.path);
    let mut paths: Vec<PathBuf> = (!file.is_empty()).then(|| file.into()).into_iter().collect();
    if !folder.is_empty() {
        let entries = std::fs::read_dir(folder).map_err(|error| format!("{folder}: {error}"))?;
        paths.extend(entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()));
    }
    let mut roots = RootCertStore::empty();
    for path in paths {
        roots.add_parsable_certificates(certificates(&path)?);
    }
    if roots.is_empty() {
        return Err("checking certificates needs an authority in tls-ca-cert-file or tls-ca-cert-dir".into());
    }
    Ok(Arc::new(roots))
}
