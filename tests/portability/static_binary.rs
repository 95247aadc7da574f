//! The static binary, in a root that holds no library: only the files that Alpine has for names and for CAs.

use std::{fs, process::Command};

use serde_json::json;
use tokio::net::UdpSocket;

use super::{is_in_own_network, shared_library};
use crate::harness::{Brevet, Folder, Idp, Output, Process, Setup, assert_contains, brevet, run, tool};

const SERVICE: &str = "brevet.brevet.svc";

fn binary() -> String {
    std::env::var("BREVET_STATIC").ok().filter(|path| !path.is_empty()).expect("tests/run builds the static binary")
}

/// A root that holds the static binary, in which both the server and its client run.
struct Root {
    server: Brevet,
}

impl Root {
    async fn start(idp: &Idp) -> Self {
        let setup = Setup::new(idp);
        let (folder, leaf) = (&setup.folder, setup.ca.issue("brevet", None, &["127.0.0.1", SERVICE]));
        folder.write("tls.crt", leaf.cert_pem);
        folder.write("tls.key", leaf.key_pem);
        folder.write("jwt", idp.jwt(json!({})));
        fs::copy(binary(), folder.path("brevet")).unwrap();
        setup.save();
        let process = Process::spawn(inside(folder, "/brevet").args(["serve", "--config", "/brevet.yaml"]));
        let mut server = setup.attach(process);
        server.wait_ready().await;
        Self { server }
    }

    fn folder(&self) -> &Folder {
        &self.server.setup.folder
    }

    fn install_alpines_ca_bundle(&self) {
        self.folder().write("etc/ssl/certs/ca-certificates.crt", &self.server.setup.ca.cert_pem);
        std::os::unix::fs::symlink("certs/ca-certificates.crt", self.folder().path("etc/ssl/cert.pem")).unwrap();
    }

    /// By the Service's name, and with no `--ca-file`.
    async fn exchange(&self) -> Output {
        let url = self.server.url.replace("127.0.0.1", SERVICE);
        let flags = ["token", "--server", &url, "--from-file", "/jwt", "--target", "team-a/deployer"];
        run(inside(self.folder(), "/brevet").args(flags)).await
    }

    async fn gets_a_token(&self) {
        assert!(self.server.accepts("karmada", self.exchange().await.ok().trim()).await);
    }
}

/// With the two devices for random numbers, which every container has, and with no environment.
fn inside(root: &Folder, program: &str) -> Command {
    const ENTER: &str = r#"set -e; mkdir -p "$0/dev"
        for device in /dev/random /dev/urandom; do touch "$0$device"; mount --bind $device "$0$device"; done
        exec env -i "$(command -v unshare)" --root "$0" "$@""#;
    let mut command = tool("unshare");
    command.args(["--mount", "sh", "-c", ENTER]).arg(root.root()).arg(program);
    command
}

/// As a cluster's DNS would, it gives an IPv4 address for the Service's full name, and knows no other name.
async fn answer_dns(socket: UdpSocket) {
    const NAME: &[u8] = b"\x06brevet\x06brevet\x03svc\x07cluster\x05local\x00";
    const LOOPBACK_RECORD: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 5, 0, 4, 127, 0, 0, 1];
    let mut buffer = [0; 512];
    while let Ok((length, asker)) = socket.recv_from(&mut buffer).await {
        let (id, question) = (&buffer[..2], &buffer[12..length]);
        let kind = question.strip_prefix(NAME);
        let record: &[u8] = if kind == Some(&[0, 1, 0, 1]) { &LOOPBACK_RECORD } else { &[] };
        let header =
            [0x81, if kind.is_some() { 0x80 } else { 0x83 }, 0, 1, 0, u8::from(!record.is_empty()), 0, 0, 0, 0];
        socket.send_to(&[id, &header, question, record].concat(), asker).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs the static binary and user namespaces: tests/run"]
async fn it_serves_and_exchanges_with_no_library_by_etc_hosts_and_alpines_ca_bundle() {
    if !is_in_own_network().await {
        return;
    }
    let idp = Idp::start().await;
    let root = Root::start(&idp).await;
    root.folder().write("etc/hosts", format!("127.0.0.1 {SERVICE}\n"));
    root.exchange().await.failed();
    root.install_alpines_ca_bundle();
    root.gets_a_token().await;

    fs::copy(brevet().get_program(), root.folder().path("normal")).unwrap();
    let normal = run(inside(root.folder(), "/normal").arg("--version")).await;
    assert_contains(&normal.failed(), "No such file or directory");
}

#[tokio::test]
#[ignore = "needs the static binary and user namespaces: tests/run"]
async fn it_finds_a_service_by_dns_and_loads_no_module_that_nsswitch_names() {
    if !is_in_own_network().await {
        return;
    }
    let idp = Idp::start().await;
    let root = Root::start(&idp).await;
    root.install_alpines_ca_bundle();
    let search = "search default.svc.cluster.local svc.cluster.local cluster.local";
    root.folder().write("etc/resolv.conf", format!("nameserver 127.0.0.1\n{search}\noptions ndots:5\n"));
    tokio::spawn(answer_dns(UdpSocket::bind("127.0.0.1:53").await.unwrap()));
    root.gets_a_token().await;

    // Loading this module ends the process, and failing to load it ends the lookup.
    let crash = "__attribute__((constructor)) static void crash(void) { __builtin_trap(); }";
    shared_library(root.folder(), "lib/libnss_crash.so.2", crash).await;
    root.folder().write("etc/nsswitch.conf", "passwd: crash files\nhosts: crash [UNAVAIL=return] files dns\n");
    root.gets_a_token().await;
}

#[tokio::test]
#[ignore = "needs the static binary: tests/run"]
async fn with_a_pkcs11_seal_it_names_the_build_to_use() {
    let hsm = json!({"module": "missing.so", "token": "brevet", "pinFile": "seal.key", "keys": ["seal"]});
    let setup = Setup::new(&Idp::start().await).set("seal", json!({"pkcs11": hsm}));
    assert_contains(&run(&mut setup.command(&["serve"])).await.failed(), "cannot load the PKCS#11 library");

    let setup = setup.run_by(binary());
    let kms = setup.folder.write("kms.yaml", json!({"seal": setup.config["seal"]}).to_string());
    let mut plugin = crate::harness::process::command(&setup.program);
    plugin.args(["kms", "--config", &kms, "--socket", &setup.folder.path("kms.sock")]);
    for mut command in [setup.command(&["serve"]), plugin] {
        assert_contains(
            &run(&mut command).await.failed(),
            "static build of Brevet, which lacks PKCS#11: use the normal",
        );
    }
}
