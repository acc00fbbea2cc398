//! TLS, Unix sockets and addresses.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, version};

use crate::certificates::Authority;
use crate::support::{INDIVIS, Server, free_port};

fn ask(stream: &mut (impl Read + Write), line: &str) -> io::Result<String> {
    stream.write_all(format!("{line}\r\n").as_bytes())?;
    let mut reply = [0; 4096];
    let len = stream.read(&mut reply)?;
    Ok(String::from_utf8_lossy(&reply[..len]).trim_end().to_owned())
}

/// A server, and its port for TLS.
fn secure_server(authority: &Authority, arguments: &[&str]) -> (Server, u16) {
    let flags = authority.flags("server");
    let server = Server::start(&[&flags.iter().map(String::as_str).collect::<Vec<_>>(), arguments].concat());
    let port = server.listen_on("tls-port");
    (server, port)
}

/// Trusts `authority`, and shows the certificate that `issuer` has made for `name`.
fn connect(
    port: u16,
    authority: &Authority,
    identity: Option<(&Authority, &str)>,
) -> StreamOwned<ClientConnection, TcpStream> {
    let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority.path("ca.crt")).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&version::TLS13])
        .unwrap()
        .with_root_certificates(roots);
    let config = match identity.map(|(issuer, name)| issuer.issue(name)) {
        Some([certificate, key]) => {
            let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
            builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap()).unwrap()
        }
        None => builder.with_no_client_auth(),
    };
    let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    StreamOwned::new(session, TcpStream::connect(("127.0.0.1", port)).unwrap())
}

#[test]
fn tls_admits_only_certificates_from_the_authority() {
    let (ours, other) = (Authority::new(), Authority::new());
    let (server, port) = secure_server(&ours, &[]);
    let ping = |identity| ask(&mut connect(port, &ours, identity), "PING").ok();
    assert_eq!(ping(Some((&ours, "app"))).unwrap(), "+PONG");
    assert_eq!((ping(Some((&other, "app"))), ping(None)), (None, None));
    assert_ne!(
        ask(&mut TcpStream::connect(("127.0.0.1", port)).unwrap(), "PING").ok().as_deref(),
        Some("+PONG")
    );

    server.connect().run::<()>("CONFIG SET tls-auth-clients optional");
    assert_eq!((ping(Some((&other, "app"))), ping(None).unwrap()), (None, "+PONG".into()));
    server.connect().run::<()>("CONFIG SET tls-protocols TLSv1.2");
    assert_eq!(ping(None), None);
}

#[test]
fn large_values_cross_tls_in_both_directions() {
    let authority = Authority::new();
    let (_server, port) = secure_server(&authority, &["--tls-auth-clients", "no"]);
    let (mut stream, value) =
        (connect(port, &authority, None), format!("$9000000\r\n{}\r\n", "v".repeat(9_000_000)));
    stream.write_all(format!("*2\r\n$4\r\nECHO\r\n{value}QUIT\r\n").as_bytes()).unwrap();
    let mut replies = String::new();
    stream.read_to_string(&mut replies).unwrap();
    assert!(replies == value + "+OK\r\n");
}

#[test]
fn setting_a_certificate_again_renews_it_and_a_bad_one_changes_nothing() {
    let (old, new) = (Authority::new(), Authority::new());
    let (server, port) = secure_server(&old, &["--tls-auth-clients", "no"]);
    let (mut client, mut open) = (server.connect(), connect(port, &old, None));
    let ([certificate, key], path) = (new.issue("server"), old.path("server.crt"));
    std::fs::copy(certificate, &path).unwrap();
    let refusal = client.try_call::<()>(&["CONFIG", "SET", "tls-cert-file", &path]).unwrap_err();
    assert!(refusal.to_string().contains("Unable to update TLS configuration"));
    assert!(server.log().contains("is not the key of"));
    assert_eq!(ask(&mut open, "PING").unwrap(), "+PONG");

    std::fs::copy(key, old.path("server.key")).unwrap();
    client.call::<()>(&["CONFIG", "SET", "tls-cert-file", &path]);
    assert_eq!(ask(&mut connect(port, &new, None), "PING").unwrap(), "+PONG");
    assert_eq!(ask(&mut open, "PING").unwrap(), "+PONG");
}

#[test]
fn a_certificate_can_name_its_user() {
    let authority = Authority::new();
    let (server, port) = secure_server(&authority, &["--tls-auth-clients-user", "CN"]);
    server.connect().run::<()>("ACL SETUSER till on +@all");
    let whoami = |name| ask(&mut connect(port, &authority, Some((&authority, name))), "ACL WHOAMI").unwrap();
    assert_eq!((whoami("till"), whoami("stranger")), ("$4\r\ntill".into(), "$7\r\ndefault".into()));
}

#[test]
#[ignore = "needs redis-cli and openssl"]
fn redis_cli_speaks_tls_to_a_server_with_an_encrypted_key() {
    let (ours, other) = (Authority::new(), Authority::new());
    let (server, port) = secure_server(&ours, &[]);
    let (plain, encrypted) = (ours.path("server.key"), ours.path("encrypted.key"));
    let arguments = ["pkcs8", "-topk8", "-passout", "pass:secret", "-in", &plain, "-out", &encrypted];
    assert!(Command::new("openssl").args(arguments).status().unwrap().success());
    assert!(server.connect().try_call::<()>(&["CONFIG", "SET", "tls-key-file", &encrypted]).is_err());
    server.connect().call::<()>(&[
        "CONFIG",
        "SET",
        "tls-key-file",
        &encrypted,
        "tls-key-file-pass",
        "secret",
    ]);
    for (issuer, expected) in [(&ours, "PONG\n"), (&other, "")] {
        let ([certificate, key], port) = (issuer.issue("app"), port.to_string());
        let arguments = ["--tls", "--cacert", &ours.path("ca.crt"), "--cert", &certificate, "--key", &key];
        let run =
            Command::new("redis-cli").args(arguments).args(["-h", "127.0.0.1", "-p", &port, "PING"]).output();
        assert_eq!(String::from_utf8(run.unwrap().stdout).unwrap(), expected);
    }
}

#[test]
fn a_unix_socket_has_its_permissions_outlives_a_crash_and_goes_at_shutdown() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("indivis.sock");
    let arguments = ["--unixsocket", path.to_str().unwrap(), "--unixsocketperm", "640"];
    drop(Server::start(&arguments));
    let mut server = Server::start(&arguments);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);

    let mut second = Server::spawn(INDIVIS, Arc::new(TempDir::new().unwrap()), free_port(), &arguments);
    assert!(!second.wait_for_exit().success() && second.log().contains("indivis.sock"));
    let mut stream = UnixStream::connect(&path).unwrap();
    let info = ask(&mut stream, "CLIENT INFO").unwrap();
    assert!(info.contains(&format!(" addr={}:0 ", path.display())) && info.contains(" flags=U "), "{info}");
    assert_eq!(ask(&mut stream, "SHUTDOWN").unwrap(), "");
    assert!(server.wait_for_exit().success() && !path.exists());
}

#[test]
fn the_port_and_addresses_change_at_run_time_or_stay_as_they_were() {
    let server = Server::start(&[]);
    let (mut client, taken) = (server.connect(), TcpListener::bind("127.0.0.1:0").unwrap());
    let refusal =
        client.try_call::<()>(&["CONFIG", "SET", "port", &taken.local_addr().unwrap().port().to_string()]);
    assert!(refusal.unwrap_err().to_string().contains("Unable to listen on this port"));
    assert_eq!(server.socket().ask("PING"), "+PONG");

    let port = server.listen_on("port");
    client.call::<()>(&["CONFIG", "SET", "bind", "127.0.0.2 127.0.0.3 -::1"]);
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for host in ["127.0.0.2", "127.0.0.3"].into_iter().chain(has_ipv6.then_some("::1")) {
        assert_eq!(ask(&mut TcpStream::connect((host, port)).unwrap(), "PING").unwrap(), "+PONG");
    }
}
