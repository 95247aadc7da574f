//! A three-member etcd cluster whose every certificate comes from `brevet cert`.

use std::cell::Cell;

use base64::prelude::*;
use futures_util::future::join_all;
use reqwest::tls::TlsInfo;
use serde_json::json;

use super::{
    cluster::{Cluster, Rules, from_manual},
    pair,
    renewing::renew,
};
use crate::harness::{Answer, Folder, Process, free_port, http_client, run, tool, until};

#[tokio::test]
#[ignore = "needs kube-apiserver and etcd: tests/run"]
async fn etcd_keeps_taking_writes_while_every_certificate_is_replaced() {
    let (cluster, rules) = (Cluster::start(&[]).await, Rules::default());
    let _approver = cluster.approver(&rules).await;
    let folders = [(); 4].map(|()| Folder::default());
    let mut sidecars = start_sidecars(&cluster, &folders, "--watch --keep-key").await;

    let members = [0, 1, 2].map(|index| Member::new(index, &folders[index]));
    let mut processes = members.each_ref().map(|member| member.start(&members));
    let client = &folders[3];
    for member in &members {
        until("a first write", async || member.put(client, "first").await.is_ok()).await;
    }

    // With --keep-key no handshake may fail. Without it, a handshake that overlaps a renewal is retried.
    let mut written = 0;
    for keeps_keys in [true, false] {
        if !keeps_keys {
            sidecars.clear();
            sidecars = start_sidecars(&cluster, &folders, "--watch").await;
        }
        let (old_key, count, is_done) = (folders[0].read("tls.key"), Cell::new(0), Cell::new(false));
        let write = async |member: &Member<'_>| {
            while !is_done.get() {
                let key = format!("write/{:x}", fastrand::u64(..));
                if let Err(error) = member.put(client, &key).await {
                    assert!(!keeps_keys && error.contains("AlertReceived"), "{error}");
                    member.put(client, &key).await.unwrap();
                }
                count.set(count.get() + 1);
            }
        };
        let replace = async {
            for _ in 0..2 {
                join_all(sidecars.iter_mut().zip(&folders).map(|(sidecar, folder)| renew(sidecar, folder))).await;
                let before = count.get();
                until("more writes", async || count.get() > before + 6).await;
            }
            is_done.set(true);
        };
        tokio::join!(join_all(members.iter().map(write)), replace);
        assert_eq!(folders[0].read("tls.key") == old_key, keeps_keys);
        written += count.get();
    }

    for member in &members {
        for url in [&member.client_url, &member.peer_url] {
            let answer = connect(client).get(format!("{url}/version")).send().await.unwrap();
            let shown = answer.extensions().get::<TlsInfo>().unwrap().peer_certificate().unwrap();
            assert!(shown == &pair::first_der(&member.tls.read("tls.crt"))[..], "{url} shows an old certificate");
        }
        let stranger = http_client(Some(&client.read("ca.crt"))).http1_only().build().unwrap();
        assert!(stranger.get(format!("{}/version", member.client_url)).send().await.is_err());
    }

    // A restart makes the peers shake hands again, now with the new certificates.
    processes[0].kill();
    processes[0] = members[0].start(&members);
    until("the member to rejoin", async || members[0].put(client, "last").await.is_ok()).await;
    let flags = [("cacert", "ca.crt"), ("cert", "tls.crt"), ("key", "tls.key")];
    let mut etcdctl = tool("etcdctl");
    etcdctl.args(flags.map(|(flag, file)| format!("--{flag}={}", client.path(file))));
    etcdctl.args(["--dial-timeout=60s", "--command-timeout=60s", "--endpoints", &members[0].client_url]);
    let keys = run(etcdctl.args(["get", "--prefix", "--keys-only", "write/"])).await.ok();
    assert_eq!(keys.split_whitespace().count(), written);
}

/// For three members and a client.
async fn start_sidecars(cluster: &Cluster, folders: &[Folder; 4], flags: &str) -> Vec<Process> {
    let member = "--usage server,client --dns-name localhost --ip-address 127.0.0.1";
    let names = [member, member, member, "--usage client --common-name writer"];
    let start = |(folder, names)| Process::spawn(&mut cluster.cert(folder, &format!("{flags} {names}")));
    let sidecars: Vec<_> = folders.iter().zip(names).map(start).collect();
    join_all(sidecars.iter().map(|sidecar| sidecar.logged("renewed the certificate"))).await;
    sidecars
}

struct Member<'a> {
    index: usize,
    client_url: String,
    peer_url: String,
    tls: &'a Folder,
    data: Folder,
}

impl<'a> Member<'a> {
    fn new(index: usize, tls: &'a Folder) -> Self {
        let [client_url, peer_url] = [(); 2].map(|()| format!("https://127.0.0.1:{}", free_port()));
        Self { index, client_url, peer_url, tls, data: Folder::default() }
    }

    /// With the manual's TLS flags.
    fn start(&self, all: &[Self]) -> Process {
        let manual = from_manual("--peer-cert-file").split_whitespace();
        let tls = manual.filter(|word| word.contains("-file=/tls/") || word.ends_with("-cert-auth"));
        let peers: Vec<_> = all.iter().map(|member| format!("m{}={}", member.index, member.peer_url)).collect();
        Process::spawn(tool("etcd").args(tls.map(|flag| flag.replace("/tls/", &self.tls.path("")))).args([
            format!("--name=m{}", self.index),
            format!("--data-dir={}", self.data.path("data")),
            format!("--listen-client-urls={}", self.client_url),
            format!("--advertise-client-urls={}", self.client_url),
            format!("--listen-peer-urls={}", self.peer_url),
            format!("--initial-advertise-peer-urls={}", self.peer_url),
            format!("--initial-cluster={}", peers.join(",")),
            // So that a busy machine causes no election, which would fail a write.
            "--election-timeout=5000".to_owned(),
            "--heartbeat-interval=1000".to_owned(),
        ]))
    }

    /// One write, on a connection of its own, with no retry.
    async fn put(&self, client: &Folder, key: &str) -> Result<(), String> {
        let request = connect(client).post(format!("{}/v3/kv/put", self.client_url));
        let answer = Answer::try_to(request.json(&json!({"key": BASE64_STANDARD.encode(key)}))).await;
        let answer = answer.map_err(|error| format!("{error:?}"))?;
        if answer.status == 200 { Ok(()) } else { Err(answer.text) }
    }
}

fn connect(client: &Folder) -> reqwest::Client {
    let identity = reqwest::Identity::from_pem(client.read("tls.pem").as_bytes()).unwrap();
    http_client(Some(&client.read("ca.crt"))).identity(identity).http1_only().tls_info(true).build().unwrap()
}
