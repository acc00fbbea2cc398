//! Choosing cipher suites by OpenSSL's names, which is how Redis's settings give them.

use tokio_rustls::rustls::SupportedCipherSuite as Suite;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::crypto::aws_lc_rs::{cipher_suite::*, default_provider};

use super::Loaded;
use crate::config::network::Network;

/// Each suite's name, then the classes that it is in beside those of [`EVERY_SUITE`].
#[rustfmt::skip]
static TLS12: [(Suite, &str); 6] = [
    (TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384 ECDSA aECDSA AES AES256 AESGCM"),
    (TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384 aRSA AES AES256 AESGCM"),
    (TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305 ECDSA aECDSA CHACHA20"),
    (TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305 aRSA CHACHA20"),
    (TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256 ECDSA aECDSA AES AES128 AESGCM"),
    (TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256 aRSA AES AES128 AESGCM"),
];
const EVERY_SUITE: &str = "ALL DEFAULT HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH";

static TLS13: [(Suite, &str); 3] = [
    (TLS13_AES_256_GCM_SHA384, "TLS_AES_256_GCM_SHA384"),
    (TLS13_CHACHA20_POLY1305_SHA256, "TLS_CHACHA20_POLY1305_SHA256"),
    (TLS13_AES_128_GCM_SHA256, "TLS_AES_128_GCM_SHA256"),
];

pub fn provider(config: &Network) -> Loaded<CryptoProvider> {
    let mut cipher_suites =
        select(&TLS13, &config.tls_ciphersuites).ok_or("tls-ciphersuites leaves no suite")?;
    cipher_suites.extend(select(&TLS12, &config.tls_ciphers).ok_or("tls-ciphers leaves no suite")?);
    Ok(CryptoProvider { cipher_suites, ..default_provider() })
}

/// Applies a list such as `HIGH:!AES128`. As in OpenSSL, an unknown name matches nothing.
fn select(suites: &[(Suite, &str)], list: &str) -> Option<Vec<Suite>> {
    let (mut chosen, mut banned) = (Vec::new(), Vec::new());
    for rule in if list.is_empty() { "ALL" } else { list }.split([':', ',', ' ']) {
        let is_in =
            |names: &str, class| names.split(' ').chain(EVERY_SUITE.split(' ')).any(|name| name == class);
        let classes = rule.trim_start_matches(['!', '-', '+']).split('+');
        for (suite, _) in suites.iter().filter(|(_, names)| classes.clone().all(|class| is_in(names, class)))
        {
            let was_chosen = chosen.contains(suite);
            if rule.starts_with(['!', '-', '+']) {
                chosen.retain(|other| other != suite);
            }
            match rule.as_bytes()[0] {
                b'!' => banned.push(*suite),
                b'-' => {}
                b'+' => chosen.extend(was_chosen.then_some(*suite)),
                _ => chosen.extend((!was_chosen && !banned.contains(suite)).then_some(*suite)),
            }
        }
    }
    (!chosen.is_empty()).then_some(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cipher_list_adds_removes_and_orders_suites() {
        let chosen = |list| {
            let place = |suite| TLS12.iter().position(|(own, _)| *own == suite).unwrap();
            select(&TLS12, list).unwrap_or_default().into_iter().map(place).collect::<Vec<_>>()
        };
        assert_eq!(chosen("DEFAULT:!MEDIUM"), [0, 1, 2, 3, 4, 5]);
        assert_eq!(chosen("ECDHE-RSA-AES128-GCM-SHA256:EECDH+AES256"), [5, 0, 1]);
        assert_eq!(chosen("!aRSA:HIGH:-AES128:+AES256::@STRENGTH"), [2, 0]);
        assert_eq!(chosen("RC4-MD5"), [0; 0]);
    }
}
