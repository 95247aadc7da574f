//! A real apiserver, wired as `setup --follow` says, with 80 ms between its follower and Brevet.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::sleep_until,
};

use super::row;
use crate::{
    harness::{
        Answer, Apiserver, Idp, Process, Setup, brevet, brevet::token_review, free_port, run as run_command, until,
    },
    latency::Latencies,
};

const ONE_WAY: Duration = Duration::from_millis(40);
const OBJECT: &str = "/api/v1/namespaces/default/configmaps/read";

pub async fn run(requests: u32) {
    let idp = Idp::start().await;
    let mut setup = Setup::new(&idp);
    setup.folder.write("caller.token", "the-apiserver");
    setup.config["clusters"][0] =
        json!({"name": "karmada", "accepts": ["*/deployer"], "authorizes": true, "callerTokenFile": "caller.token"});
    let server = setup.start().await;
    let (far, folder) = (format!("https://127.0.0.1:{}", far_away(server.port()).await), &server.setup.folder);

    let mut wiring = server.setup.command(&[
        "setup",
        "--cluster=karmada",
        "--follow",
        "--server",
        &far,
        "--ca-file",
        &server.ca_file(),
    ]);
    wiring.args(["--out", &folder.path("out"), "--mount-path", &folder.path("out/mounted")]);
    wiring.args([format!("--sidecar-port={}", free_port()), format!("--sidecar-ops-listen=127.0.0.1:{}", free_port())]);
    run_command(&mut wiring).await.ok();
    let pod: Value = serde_saphyr::from_str(&folder.read("out/brevet-follower.yaml")).unwrap();
    let words = pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let follower = Process::spawn(brevet().args(words));
    let apiserver =
        Apiserver::start(&Vec::from_iter(folder.read("out/apiserver.flags").lines().map(str::to_owned))).await;
    apiserver.admin(&["create", "configmap", "read"]).await;
    apiserver.admin(&["create", "serviceaccount", "reader"]).await;
    apiserver.admin(&["create", "role", "reader", "--verb=get", "--resource=configmaps"]).await;
    apiserver
        .admin(&[
            "create",
            "rolebinding",
            "reader",
            "--role=reader",
            "--user=corp:ci",
            "--serviceaccount=default:reader",
        ])
        .await;
    let account = apiserver.admin(&["create", "token", "reader"]).await.trim().to_owned();
    let token = server.token(&idp.jwt(json!({})), "team-a/deployer").await;
    until("the follower", async || apiserver.request(&token, "GET", OBJECT, None).await.status == 200).await;

    // The paths take turns, so that they meet the same noise. No webhook is asked about a service account.
    let mut latencies = <[Latencies; 2]>::default();
    for _ in 0..requests {
        for (bearer, latencies) in [&account, &token].into_iter().zip(&mut latencies) {
            let started = Instant::now();
            apiserver.request(bearer, "GET", OBJECT, None).await.expect(200);
            latencies.record(started.elapsed());
        }
    }
    let mut distant = Latencies::default();
    for _ in 0..10 {
        let (review, started) = (server.http.post(format!("{far}/clusters/karmada/tokenreview")), Instant::now());
        Answer::to(review.bearer_auth("the-apiserver").json(&token_review(&token))).await.expect(200);
        distant.record(started.elapsed());
    }
    println!("GET of one ConfigMap, {requests} times on each path, with both webhooks at a follower");
    let [alone, followed] = latencies.map(|mut all| [50.0, 99.0].map(|percent| all.percentile(percent)));
    row("with a service account's token, p50", alone[0], "ms", None);
    row("added with Brevet's, p50", followed[0] - alone[0], "ms", Some(1.0));
    row("added at p99", followed[1] - alone[1], "ms", None);
    row("one review across the same link, p50", distant.percentile(50.0), "ms", None);
    row("the follower's peak memory", follower.memory_mib("VmHWM"), "MiB", None);
}

/// A port on loopback that leads to another, with a delay each way.
async fn far_away(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let Ok(far) = TcpStream::connect(("127.0.0.1", port)).await else { continue };
            let _ = (near.set_nodelay(true), far.set_nodelay(true));
            let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
            tokio::spawn(async { tokio::join!(carry(from_near, to_far), carry(from_far, to_near)) });
        }
    });
    own
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
    let (sender, mut on_the_way) = mpsc::channel(1000);
    let read = async move {
        let mut bytes = Vec::with_capacity(16 << 10);
        while from.read_buf(&mut bytes).await.is_ok_and(|count| count > 0)
            && sender.send((Instant::now() + ONE_WAY, bytes.split_off(0))).await.is_ok()
        {}
    };
    let write = async move {
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(Instant::into(due)).await;
            let _ = to.write_all(&bytes).await;
        }
    };
    tokio::join!(read, write);
}
