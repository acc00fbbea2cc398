//! Certificates that are made for one test.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    /// Its own certificate is `ca.crt`.
    pub fn new() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: TempDir::new().unwrap() };
        std::fs::write(authority.path("ca.crt"), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// The paths of a new certificate for localhost with this common name, and of its key.
    pub fn issue(&self, name: &str) -> [String; 2] {
        let (mut parameters, key) =
            (CertificateParams::new(["localhost".into()]).unwrap(), KeyPair::generate().unwrap());
        parameters.distinguished_name.push(DnType::CommonName, name);
        let paths = ["crt", "key"].map(|extension| self.path(&format!("{name}.{extension}")));
        std::fs::write(&paths[0], parameters.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        std::fs::write(&paths[1], key.serialize_pem()).unwrap();
        paths
    }

    /// The flags that give a server a new certificate, and have it trust this authority.
    pub fn flags(&self, name: &str) -> Vec<String> {
        let [certificate, key] = self.issue(name);
        let files = [("cert", certificate), ("key", key), ("ca-cert", self.path("ca.crt"))];
        files.into_iter().flat_map(|(kind, path)| [format!("--tls-{kind}-file"), path]).collect()
    }
}
