//! What editors, shells and other tools make of certificate and key files.

use base64::prelude::*;

use super::mirror::{Mirror, certificates, said};
use crate::harness::{Idp, Process, Setup, assert_contains, brevet, run};

#[tokio::test]
#[ignore = "needs openssl: tests/run"]
async fn a_ca_file_is_read_however_it_was_saved_and_never_where_it_says_no() {
    let folder = certificates().await;
    let (mirror, ca, other) = (Mirror::start(&folder, "leaf").await, folder.read("ca.crt"), folder.read("own.crt"));
    let works = "seen by";
    let utf16: Vec<u8> = format!("\u{feff}{ca}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let rows: [(Vec<u8>, &str); 22] = [
        (ca.replace('\n', "\r\n").into(), works),
        (format!("\u{feff}{other}\u{feff}{ca}").into(), works),
        (utf16, works),
        (format!("    {}", ca.replace('\n', " \n    ")).into(), works),
        (format!("{}{}", other.trim_end(), ca.trim_end()).into(), works),
        ([b"# Soci\xe9t\xe9\n", folder.read("text.pem").as_bytes(), b"the end"].concat(), works),
        ((folder.read("ca.key") + &ca).into(), works),
        (ca.replace("CERTIFICATE", "X509 CERTIFICATE").into(), works),
        (folder.read("trusted.pem").into(), works),
        (format!("{}\n{ca}", &other[..200]).into(), works),
        (format!("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n{ca}").into(), works),
        (format!("{other}{}", &ca[..200]).into(), "the CA file holds a damaged certificate"),
        (format!("{other}#{ca}").into(), "not from a trusted CA"),
        ((other.clone() + &folder.read("rejected.pem")).into(), "not from a trusted CA"),
        (folder.read("for-mail.pem").into(), "trust settings forbid this use"),
        (ca[..200].into(), "damaged or cut short"),
        (ca.replace('\n', "\\n").into(), "with real line breaks"),
        (BASE64_STANDARD.encode(&ca).into(), "`base64 -d`"),
        (std::fs::read(folder.path("leaf.der")).unwrap(), "`openssl x509 -inform der"),
        (std::fs::read(folder.path("leaf.p12")).unwrap(), "`openssl pkcs12"),
        (folder.read("leaf.p7b").into(), "`openssl pkcs7"),
        (Vec::new(), "it is empty"),
    ];
    for (row, (content, words)) in rows.into_iter().enumerate() {
        let mut command = brevet();
        command.args(["token", "--server", &mirror.url(), "--target", "a/b", "--from-env", "JWT"]).env("JWT", "a.b.c");
        let text = said(Process::spawn(command.args(["--ca-file", &folder.write("given", content)])), words).await;
        assert!(text.contains(words), "row {row}: {text}");
    }
}

#[tokio::test]
#[ignore = "needs openssl: tests/run"]
async fn a_serving_pair_loads_in_any_usual_form_and_a_mistake_is_named() {
    let (folder, idp) = (certificates().await, Idp::start().await);
    folder.write("both.pem", folder.read("sec1.key") + &folder.read("leaf.crt"));
    folder.write("mislabelled.key", folder.read("rsa.key").replace("PRIVATE", "RSA PRIVATE"));
    folder.write("half.crt", folder.read("deep.crt") + &folder.read("middle.crt")[..200]);
    folder.write("with-ca.crt", folder.read("leaf.crt") + &folder.read("ca.crt"));
    let mut setup = Setup::new(&idp);
    for (cert, key, refusal) in [
        ("rsa.crt", "pkcs1.key", None),
        ("rsa.crt", "mislabelled.key", None),
        ("leaf.crt", "sec1.key", None),
        ("both.pem", "both.pem", None),
        ("v1.crt", "v1.key", None),
        ("reversed.crt", "deep.key", None),
        ("with-ca.crt", "ca.key", Some("the certificate is for another key")),
        ("v1.crt", "leaf.key", Some("the certificate is for another key")),
        ("leaf.key", "leaf.crt", Some("are the two files swapped?")),
        ("leaf.csr", "leaf.key", Some("but a certificate request")),
        ("half.crt", "deep.key", Some("damaged or cut short")),
        ("leaf.crt", "encrypted.key", Some("holds an encrypted key")),
        ("leaf.crt", "old-encrypted.key", Some("holds an encrypted key")),
        ("leaf.crt", "key.der", Some("`openssl pkey -inform der")),
        ("leaf.crt", "leaf.p12", Some("`openssl pkcs12")),
        ("small.crt", "small.key", Some("an RSA key of 1024 bits")),
        ("k256.crt", "k256.key", Some("a kind of key that is not accepted")),
    ] {
        setup = setup.set("tls", serde_json::json!({"certFile": folder.path(cert), "keyFile": folder.path(key)}));
        let output = run(&mut setup.command(&["check"])).await;
        match refusal {
            Some(words) => assert_contains(&output.failed(), words),
            None => drop(output.ok()),
        }
    }
}
