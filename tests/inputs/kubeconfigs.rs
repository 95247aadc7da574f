//! Finding, merging and reading kubeconfigs. Brevet and kubectl must send the same to the same server.

use base64::prelude::*;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::mirror::{Mirror, said};
use crate::harness::{Ca, Folder, Process, apiserver::kubeconfig, brevet, run, tool};

/// A folder with `ca.crt` and a mirror named `near` that it certifies.
pub struct Bench {
    pub folder: Folder,
    pub ca: Ca,
    pub mirror: Mirror,
}

pub enum Outcome<'a> {
    /// Both reach a mirror, which says this.
    Seen(&'a str),
    /// Neither does, and Brevet says this.
    Refused(&'a str),
}

use Outcome::{Refused, Seen};

const PLAIN: Outcome<'static> = Seen("near at /: Bearer a;");

impl Bench {
    pub async fn new() -> Self {
        let (folder, ca) = (Folder::default(), Ca::new("cluster"));
        folder.write("ca.crt", &ca.cert_pem);
        for name in ["near", "far"] {
            let leaf = ca.issue(name, None, &["localhost", "::1", "cluster.test"]);
            folder.write(&format!("{name}.crt"), leaf.cert_pem);
            folder.write(&format!("{name}.key"), leaf.key_pem);
        }
        Self { mirror: Mirror::start(&folder, "near").await, folder, ca }
    }

    /// For this user, with these changes to the cluster.
    pub fn config(&self, user: Value, cluster: Value) -> Value {
        let mut config: Value = kubeconfig(&self.mirror.url(), Some(&self.ca.cert_pem), user).parse().unwrap();
        config["clusters"][0]["cluster"].as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
        config
    }

    pub async fn compare_file(&self, content: impl AsRef<[u8]>, outcome: Outcome<'_>) {
        self.compare(&[("KUBECONFIG", &self.folder.write("config", content))], outcome).await;
    }

    /// Both run in another folder than the kubeconfig's.
    pub async fn compare(&self, variables: &[(&str, &str)], outcome: Outcome<'_>) {
        let (Seen(words) | Refused(words)) = outcome;
        let (elsewhere, mut ours, mut kubectl) = (Folder::default(), brevet(), tool("kubectl"));
        ours.args(["cert", "--usage=client", "--common-name=a", "--out=out"]);
        // `--raw` would drop the server's path.
        kubectl.args(["create", "token", "a", "--cache-dir=cache"]);
        for command in [&mut ours, &mut kubectl] {
            command.envs(variables.iter().copied()).current_dir(elsewhere.root());
        }
        let (ours, theirs) = tokio::join!(said(Process::spawn(&mut ours), words), run(&mut kubectl));
        assert!(ours.contains(words), "expected {words:?} with {variables:?}: {ours}");
        match outcome {
            Seen(_) => assert!(theirs.stderr.contains(words), "expected {words:?} of kubectl: {theirs:?}"),
            Refused(_) => assert!(!theirs.stderr.contains("seen by"), "kubectl is not refused for {words:?}"),
        }
    }
}

#[tokio::test]
#[ignore = "needs kubectl: tests/run"]
async fn a_kubeconfig_means_the_same_however_it_is_written() {
    let bench = Bench::new().await;
    let json = bench.config(json!({"token": "a"}), json!({}));
    let wrapped = BASE64_STANDARD.encode(&bench.ca.cert_pem).into_bytes();
    let wrapped: Vec<_> = wrapped.chunks(76).map(String::from_utf8_lossy).collect();
    let yaml = format!(
        "---\napiVersion: v1\nkind: Config\npreferences:\nunknown: 1\ncurrent-context: c\nclusters:\n\
         - name: k\n  cluster:\n    server: {}\n    certificate-authority: ''\n    proxy-url: ''\n    \
         tls-server-name:\n    extensions:\n    certificate-authority-data: |\n      {}\n\
         contexts:\n- name: unused\n  context: {{}}\n- name: c\n  context: {{cluster: k, user: u, namespace: ''}}\n\
         users:\n- name: old\n  user: {{auth-provider: {{name: gcp, config: null}}}}\n\
         - name: u\n  user: {{token: a, tokenFile: '', as: '', as-groups: null, client-key-data: '', exec: null}}\n",
        bench.mirror.url(),
        wrapped.join("\n      ")
    );
    let utf16: Vec<u8> = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    bench.compare_file(&yaml, PLAIN).await;
    bench.compare_file(format!("\u{feff}{}", yaml.replace('\n', "\r\n")), PLAIN).await;
    bench.compare_file(utf16, PLAIN).await;
    bench.compare_file(format!("{json:#}").replace("  ", "\t"), PLAIN).await;
    bench.compare_file(yaml.replace("current-context: c", ""), Refused("it has no current-context")).await;
    bench.compare_file(yaml.replace("context: c", "context: cc"), Refused("no context 'cc'; did you mean 'c'?")).await;
    bench.compare_file(yaml.replace("cluster: k,", "cluster: j,"), Refused("it has no cluster 'j'")).await;
    bench.compare_file("users: [{user: {token: \"hunter2", Refused("is not a valid kubeconfig")).await;
    bench.compare_file("", Refused("it has no context")).await;
}

#[tokio::test]
#[ignore = "needs kubectl: tests/run"]
async fn the_files_in_kubeconfig_are_merged_and_the_first_name_wins() {
    let bench = Bench::new().await;
    let write = |name: &str, config: Value| bench.folder.write(name, config.to_string());
    let good = write("good", bench.config(json!({"token": "a"}), json!({})));
    let (missing, empty) = (bench.folder.path("missing"), bench.folder.write("empty", ""));
    let blank = write("blank", json!({"current-context": "", "clusters": null, "contexts": null, "users": null}));
    bench.folder.write("sub/token", "b\n");
    let user = write("sub/user", json!({"users": [{"name": "test", "user": {"tokenFile": "token"}}]}));
    let broken = bench.folder.write("broken", "{");
    for (list, outcome) in [
        (format!("{missing}:{good}"), PLAIN),
        (format!(":{empty}::{blank}:{good}:{good}:"), PLAIN),
        (format!("{good}:{user}"), PLAIN),
        (format!("{user}:{good}"), Seen("near at /: Bearer b;")),
        (format!("{good}:{broken}"), Refused("broken' is not a valid kubeconfig")),
    ] {
        bench.compare(&[("KUBECONFIG", &list)], outcome).await;
    }
}

#[tokio::test]
#[ignore = "needs kubectl: tests/run"]
async fn a_cluster_is_reached_and_checked_as_kubectl_does() {
    let bench = Bench::new().await;
    let (url, port) = (bench.mirror.url(), bench.mirror.port);
    let (by_address, data) = (format!("https://127.0.0.1:{port}"), "certificate-authority-data");
    for (cluster, outcome) in [
        (json!({"server": format!("{url}/")}), PLAIN),
        (json!({"server": format!("{url}/k8s/c-1/?a=b")}), Seen("near at /k8s/c-1/: Bearer a;")),
        (json!({"server": format!("localhost:{port}")}), Refused("write it with its scheme")),
        (json!({"server": by_address}), Refused("not for '127.0.0.1'")),
        (json!({"server": by_address, "tls-server-name": "cluster.test"}), PLAIN),
        (json!({"tls-server-name": "other.test"}), Refused("not for 'other.test'")),
        (json!({data: null, "certificate-authority": "ca.crt"}), PLAIN),
        (json!({data: null, "certificate-authority": "near.crt"}), PLAIN),
        (json!({data: null, "certificate-authority": "far.crt"}), Refused("the kubeconfig's certificate-authority")),
        (json!({data: null}), Refused("not from a trusted CA")),
        (json!({data: null, "insecure-skip-tls-verify": true}), PLAIN),
        (json!({"insecure-skip-tls-verify": true}), Refused("remove one")),
        (json!({data: "DATA+OMITTED"}), Refused("again with --raw")),
        (json!({data: bench.ca.cert_pem}), Refused("holds plain PEM")),
    ] {
        bench.compare_file(bench.config(json!({"token": "a"}), cluster).to_string(), outcome).await;
    }
}

#[tokio::test]
#[ignore = "needs kubectl, and IPv6 on loopback: tests/run"]
async fn a_server_may_be_an_ipv6_address() {
    let bench = Bench::new().await;
    let mirror = Mirror::at("[::1]:0", &bench.folder, "near").await;
    let cluster = json!({"server": format!("https://[::1]:{}", mirror.port)});
    bench.compare_file(bench.config(json!({"token": "a"}), cluster).to_string(), PLAIN).await;
}

#[tokio::test]
#[ignore = "needs kubectl: tests/run"]
async fn the_proxy_is_the_one_that_kubectl_takes() {
    let bench = Bench::new().await;
    let far = Mirror::start(&bench.folder, "far").await;
    let (proxy, proxied) = (proxy_to(far.port).await, || Seen("far at /: Bearer a;"));
    // This address leads to this machine, and yet is not loopback, for which the variables do not count.
    let outside = json!({"server": format!("https://0.0.0.0:{}", bench.mirror.port), "tls-server-name": "localhost"});
    for (cluster, variables, outcome) in [
        (json!({"proxy-url": format!("http://{proxy}")}), [("NO_PROXY", "*"), ("A", "")], proxied()),
        (json!({"proxy-url": format!("socks5://{proxy}")}), [("A", ""); 2], proxied()),
        (json!({"proxy-url": "ftp://me:hunter2@localhost"}), [("A", ""); 2], Refused("proxy-url is not a URL like")),
        (json!({}), [("HTTPS_PROXY", &proxy), ("A", "")], PLAIN),
        (outside.clone(), [("https_proxy", &proxy), ("NO_PROXY", "*.test, ,<local>,")], proxied()),
        (outside.clone(), [("HTTPS_PROXY", &proxy), ("no_proxy", "a.test, 0.0.0.0/8,")], PLAIN),
        (outside, [("HTTP_PROXY", &proxy), ("A", "")], PLAIN),
    ] {
        let file = bench.folder.write("config", bench.config(json!({"token": "a"}), cluster).to_string());
        bench.compare(&[("KUBECONFIG", &file), variables[0], variables[1]], outcome).await;
    }
}

/// An HTTP and SOCKS5 proxy that leads to this port, whatever is asked for.
async fn proxy_to(port: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut head = vec![near.read_u8().await?];
                if head == [5] {
                    let methods = near.read_u8().await?;
                    near.read_exact(&mut vec![0; methods.into()]).await?;
                    near.write_all(&[5, 0]).await?;
                    // The request names a host, after four fixed bytes and before the port.
                    near.read_u32().await?;
                    let length = near.read_u8().await?;
                    near.read_exact(&mut vec![0; usize::from(length) + 2]).await?;
                    near.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
                } else {
                    while !head.ends_with(b"\r\n\r\n") {
                        head.push(near.read_u8().await?);
                    }
                    near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                }
                copy_bidirectional(&mut near, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
            });
        }
    });
    address
}
