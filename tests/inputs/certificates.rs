//! Which certificates are believed: a server's by every client, and a caller's by the server.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use serde_json::json;

use super::mirror::{Mirror, certificates, said};
use crate::harness::{
    Folder, Idp, Process, Setup, assert_contains, brevet, brevet::token_review, free_port, run, tool,
};

const WORKS: &str = "seen by";
const UNTRUSTED: &str = "is not from a trusted CA";

async fn token(folder: &Folder, url: &str, ca_file: &str, words: &str) -> String {
    let mut command = brevet();
    command.args(["token", "--server", url, "--ca-file", ca_file, "--target", "a/b", "--from-env", "JWT"]);
    said(Process::spawn(command.env("JWT", "a.b.c").current_dir(folder.root())), words).await
}

/// `old-ca` and `old`, which have expired, and `below-old`, which has not.
fn add_expired(folder: &Folder) {
    let params = |name: &str, end: i32| {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        (params.not_after, params.is_ca) = (date_time_ymd(end, 1, 1), IsCa::Ca(BasicConstraints::Unconstrained));
        params
    };
    for (ca_name, ca_end, name, end) in [("old-ca", 2020, "below-old", 4000), ("new-ca", 4000, "old", 2021)] {
        let ca = CertifiedIssuer::self_signed(params(ca_name, ca_end), KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        folder.write(&format!("{ca_name}.crt"), ca.pem());
        folder.write(&format!("{name}.crt"), params(name, end).signed_by(&key, &ca).unwrap().pem());
        folder.write(&format!("{name}.key"), key.serialize_pem());
    }
}

#[tokio::test]
#[ignore = "needs openssl and kubectl: tests/run"]
async fn a_server_is_believed_as_kubectl_believes_it() {
    let folder = certificates().await;
    add_expired(&folder);
    folder.write("bundle.crt", folder.read("old-ca.crt") + &folder.read("false-ca.crt") + &folder.read("ca.crt"));
    for (server, ca, words) in [
        ("own", "own", WORKS),
        ("twin", "own", UNTRUSTED),
        ("own", "ca", "it is self-signed"),
        ("san", "san", "is for 'DNS:other.test', not for 'localhost'"),
        ("plain-other", "plain-other", "is for 'other.test', not for 'localhost'"),
        ("leaf", "leaf", WORKS),
        ("sibling", "leaf", UNTRUSTED),
        ("below-leaf", "leaf", "signed by a certificate that is not a CA"),
        ("unmarked", "unmarked", WORKS),
        ("below-unmarked", "unmarked", "signed by a certificate that is not a CA"),
        ("below-no-signer", "no-signer", "signed by a certificate that is not a CA"),
        ("client", "client", "extendedKeyUsage serverAuth"),
        ("client", "ca", "extendedKeyUsage serverAuth"),
        ("marked", "ca", WORKS),
        ("false-marked", "ca", "the same name and another key"),
        ("unbound", "ca", "a name that its CA may not certify"),
        ("policy", "ca", WORKS),
        ("critical", "ca", "unknown critical extension"),
        ("unnamed", "ca", "reissue it with the extension subjectAltName=DNS:localhost"),
        ("v1", "ca", "is X.509 version 1"),
        ("below-v1", "v1-ca", WORKS),
        ("sha1", "ca", "SHA-1"),
        ("p521", "ca", WORKS),
        ("ed25519", "ca", WORKS),
        ("rsa", "ca", WORKS),
        ("deep", "ca", "it is from 'CN=middle', and came with no intermediate CA"),
        ("deep", "middle", WORKS),
        ("reversed", "ca", WORKS),
        ("leaf", "bundle", WORKS),
        ("below-old", "old-ca", "expired at 2020"),
        ("old", "new-ca", "expired at 2021"),
        ("old", "old", "expired at 2021"),
    ] {
        let (mirror, ca_file) = (Mirror::start(&folder, server).await, folder.path(&format!("{ca}.crt")));
        let ours = token(&folder, &mirror.url(), &ca_file, words).await;
        assert!(ours.contains(words), "{server} under {ca}: {ours}");
        let mut kubectl = tool("kubectl");
        kubectl.args([
            "--server",
            &mirror.url(),
            "--certificate-authority",
            &ca_file,
            "--token=a",
            "get",
            "--raw=/apis",
        ]);
        let theirs = run(&mut kubectl).await.failed();
        assert_eq!(theirs.contains(WORKS), words == WORKS, "{server} under {ca}: {theirs}");
    }
}

#[tokio::test]
#[ignore = "needs openssl and curl: tests/run"]
async fn a_plain_self_signed_certificate_is_its_own_ca_file_as_with_curl() {
    let (folder, idp) = (certificates().await, Idp::start().await);
    let mirror = Mirror::start(&folder, "plain").await;
    let curl = run(tool("curl").args(["--cacert", &folder.path("plain.crt"), &mirror.url()])).await;
    assert_contains(&curl.ok(), WORKS);
    assert_contains(&token(&folder, &mirror.url(), "plain.crt", WORKS).await, WORKS);

    // The mirror's 403 shows that the handshake with an issuer has succeeded.
    let trust = json!({"name": "own", "issuer": mirror.url(), "audiences": ["a"], "caFile": folder.path("plain.crt")});
    Setup::new(&idp).with("trust", trust).start().await.process.logged("it answered 403").await;
}

#[tokio::test]
#[ignore = "needs openssl: tests/run"]
async fn small_keys_and_old_protocols_are_named() {
    let folder = certificates().await;
    for (server, ca, flags, words) in [
        ("small", "ca.crt", "-cipher DEFAULT@SECLEVEL=0", "an RSA key of 1024 bits"),
        ("below-small", "small-ca.crt", "-cipher DEFAULT@SECLEVEL=0", "an RSA key of 1024 bits"),
        ("rsa", "ca.crt", "-tls1_2 -cipher AES128-SHA", "it must offer TLS 1.3, or TLS 1.2 with ECDHE"),
    ] {
        let port = free_port();
        let line = format!("s_server -www -accept 127.0.0.1:{port} -cert {server}.crt -key {server}.key {flags}");
        let mut openssl = Process::spawn(tool("openssl").args(line.split(' ')).current_dir(folder.root()));
        openssl.wait_for_port(port).await;
        assert_contains(&token(&folder, &format!("https://127.0.0.1:{port}"), ca, words).await, words);
    }
}

#[tokio::test]
#[ignore = "needs openssl and curl: tests/run"]
async fn a_caller_is_believed_by_the_same_rules() {
    let (folder, idp) = (certificates().await, Idp::start().await);
    let mut setup = Setup::new(&idp);
    for name in ["ca.crt", "plain.crt", "leaf.crt", "v1-ca.crt", "trusted.pem"] {
        let file = folder.write(&format!("{name}.and-more"), folder.read(name) + &folder.read("san.crt"));
        setup = setup.with("clusters", json!({"name": name.split('.').next(), "callerCaFile": file}));
    }
    let server = setup.start().await;
    let (admitted, unknown) = ("TokenReview", "not from the cluster's callerCaFile");
    for (caller, cluster, words) in [
        ("v1", "ca", admitted),
        ("false-v1", "ca", unknown),
        ("v1", "v1-ca", unknown),
        ("below-v1", "v1-ca", admitted),
        ("plain", "plain", admitted),
        ("plain-other", "plain", unknown),
        ("leaf", "leaf", admitted),
        ("below-leaf", "leaf", "not a CA"),
        ("server", "ca", "clientAuth for a client"),
        ("leaf", "trusted", unknown),
    ] {
        for version in ["1.2", "1.3"] {
            let mut curl = tool("curl");
            curl.args(["--cacert", &server.ca_file(), "--tls-max", version, "-H", "content-type: application/json"]);
            curl.args(["--cert", &format!("{caller}.crt"), "--key", &format!("{caller}.key")]);
            curl.args([
                "-d",
                &token_review("a").to_string(),
                &format!("{}/clusters/{cluster}/tokenreview", server.url),
            ]);
            let answer = run(curl.current_dir(folder.root())).await.ok();
            assert!(answer.contains(words), "{caller} at {cluster}: {answer}");
        }
    }
}

#[tokio::test]
async fn a_socks_proxy_is_named_as_the_cause() {
    let mut command = brevet();
    command.args(["token", "--server", "https://0.0.0.0:1", "--target", "a/b", "--from-env", "JWT"]);
    command.envs([("JWT", "a.b.c"), ("HTTPS_PROXY", "socks5://127.0.0.1:1")]);
    assert_contains(&run(&mut command).await.failed(), "names a SOCKS proxy");
}
