//! What an apiserver would hide or never do. Here a mirror stands in its place, and answers with what it was sent.

use std::{convert::Infallible, sync::Arc};

use arc_swap::ArcSwap;
use axum::{Json, response::IntoResponse};
use base64::prelude::*;
use brevet::infra::net::{
    listener::{Budget, Listener, Traffic},
    tls,
};
use futures_util::{StreamExt, stream};
use http::{Request, StatusCode};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use super::rig::{Gate, Sts};
use crate::harness::{Answer, Ca, Folder, Postgres, apiserver::kubeconfig, assert_contains, free_port, run, until};

/// Starts a mirror that speaks these protocols, and returns a kubeconfig whose URL has the path `/prefix`.
fn mirror(folder: &Folder, protocols: &[&str]) -> Value {
    let (ca, file) = (Ca::new("mirror"), |name: &str| folder.root().join(name));
    let leaf = ca.server();
    folder.write("tls.crt", leaf.cert_pem);
    folder.write("tls.key", leaf.key_pem);
    let mut config = Arc::unwrap_or_clone(tls::server_config(&file("tls.crt"), &file("tls.key"), false).unwrap());
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    let listener = Listener::bind(
        ([127, 0, 0, 1], 0).into(),
        Some(Arc::new(ArcSwap::from_pointee(config))),
        Traffic::Proxy { read_ahead: 0 },
    )
    .unwrap();
    let url = format!("https://{}/prefix/", listener.address());
    let reflect = tower::service_fn(async |request: Request<Incoming>| {
        let mut headers = json!({});
        for name in request.headers().keys() {
            let values = request.headers().get_all(name).iter().map(|value| value.to_str().unwrap());
            headers[name.as_str()] = values.collect::<Vec<_>>().join("|").into();
        }
        let target = request.uri().path_and_query().unwrap().as_str();
        if target.ends_with("/slow") {
            std::future::pending::<()>().await;
        }
        let seen = json!({"target": target, "version": format!("{:?}", request.version()), "headers": headers});
        let status = if target.ends_with("/locked") { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
        Ok::<_, Infallible>((status, Json(seen)).into_response())
    });
    tokio::spawn(listener.serve(reflect, Budget::new(usize::MAX, 0), CancellationToken::new()));
    serde_json::from_str(&kubeconfig(&url, Some(&ca.cert_pem), json!({"token": "of-the-gate"}))).unwrap()
}

async fn gate_before(sts: &Sts, folder: &Folder, config: &Value) -> Gate {
    Gate::start(&sts.brevet, &folder.write("kubeconfig", config.to_string()), &[]).await
}

#[tokio::test]
async fn neither_the_callers_token_nor_a_front_proxys_headers_are_forwarded() {
    let (sts, folder) = (Sts::start().await, Folder::default());
    let token = sts.token("ci").await;
    let encoded = BASE64_URL_SAFE_NO_PAD.encode(&token);
    for (protocols, version) in [(&["h2", "http/1.1"][..], "HTTP/2.0"), (&["http/1.1"], "HTTP/1.1")] {
        let gate = gate_before(&sts, &folder, &mirror(&folder, protocols)).await;
        for (upgrade, version) in [("h2c", version), ("websocket", "HTTP/1.1")] {
            let request = gate
                .request(&gate.http1, &token, "/api/a%2Fb?c=d%20e")
                .header("connection", "Upgrade, X-Hop, Impersonate-User, X-Forwarded-For")
                .header("upgrade", upgrade)
                .header("sec-websocket-protocol", format!("base64url.bearer.authorization.k8s.io.{encoded},v5"))
                .header("x-kept", "yes");
            let withheld = ["x-hop", "x-remote-user", "x-remote-extra-a", "x-forwarded-for", "proxy-authorization"];
            let seen = Answer::to(withheld.iter().fold(request, |request, name| request.header(*name, "forged"))).await;
            assert!([&token, &encoded, "forged", "h2c"].iter().all(|text| !seen.text.contains(text)), "{}", seen.text);
            let seen = seen.expect(200);
            assert_eq!((&seen["target"], &seen["version"]), (&json!("/prefix/api/a%2Fb?c=d%20e"), &json!(version)));
            for (name, value) in [
                ("authorization", "Bearer of-the-gate"),
                ("impersonate-user", "corp:ci"),
                ("impersonate-group", "brevet:namespace:team-a"),
                ("x-forwarded-for", "127.0.0.1"),
                ("sec-websocket-protocol", "v5"),
                ("x-kept", "yes"),
            ] {
                assert_eq!(seen["headers"][name], value, "{name}");
            }
        }
        gate.get(&token, "/service/locked").await.says(401, "/prefix/service/locked");
        gate.get(&token, "/api%2f..%2f..%2fother").await.expect(400);
        // The mirror's 200 to an access review says nothing about being allowed.
        Answer::to(gate.request(&gate.http2, &token, "/").header("impersonate-user", "admin")).await.expect(403);
    }
}

#[tokio::test]
async fn a_flood_of_forged_tokens_leaves_nothing_behind_and_keeps_no_known_token_out() {
    let (sts, folder) = (Sts::start().await, Folder::default());
    let (gate, token) = (gate_before(&sts, &folder, &mirror(&folder, &["h2"])).await, sts.token("ci").await);
    gate.get(&token, "/").await.expect(200);
    let (gate, token) = (&gate, &token);
    let flood = stream::iter(0..1000).for_each_concurrent(400, |count| async move {
        let status = gate.get(&format!("{token}{count}"), "/").await.status;
        assert!(matches!(status, 401 | 429 | 503), "{status}");
        if count % 100 == 0 {
            assert!(gate.metric("tokens").await <= 1.0 + 256.0 + 8.0);
            gate.get(token, "/").await.expect(200);
        }
    });
    flood.await;
    until("only the real token to be remembered", async || gate.metric("tokens").await == 1.0).await;
}

#[tokio::test]
async fn the_kubeconfigs_proxy_is_used() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let (sts, folder) = (Sts::start().await, Folder::default());
    let (mut config, proxy) = (mirror(&folder, &["h2"]), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let cluster = &mut config["clusters"][0]["cluster"];
    cluster["proxy-url"] = format!("http://me:p%40ss@{}", proxy.local_addr().unwrap()).into();
    let port = url::Url::parse(cluster["server"].as_str().unwrap()).unwrap().port().unwrap();
    let (gate, token) = (gate_before(&sts, &folder, &config).await, sts.token("ci").await);
    let connect = tokio::spawn(async move {
        let (mut socket, mut head) = (proxy.accept().await.unwrap().0, String::new());
        while !head.ends_with("\r\n\r\n") {
            head.push(socket.read_u8().await.unwrap().into());
        }
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut behind = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut socket, &mut behind).await });
        head
    });
    gate.get(&token, "/").await.expect(200);
    until("the proxy to have been asked", async || connect.is_finished()).await;
    assert_contains(&connect.await.unwrap(), &BASE64_STANDARD.encode("me:p@ss"));
}

#[tokio::test]
async fn a_gate_that_is_set_up_wrongly_says_how() {
    let (sts, folder) = (Sts::start().await, Folder::default());
    let url = "https://127.0.0.1:1";
    for (url, user, flag, words) in [
        (url, json!({"token": "hunter2", "as": "admin"}), "--grace=1s", "the kubeconfig impersonates"),
        (url, json!({"token": "hunter2", "as-groups": ["g"]}), "--grace=1s", "the kubeconfig impersonates"),
        (url, json!({"token": "hunter2\n"}), "--grace=1s", "must be one line"),
        ("http://127.0.0.1:1", json!({"token": "hunter2"}), "--grace=1s", "must be an https URL"),
        (url, json!({"token": "hunter2"}), "--grace=60", "like 90s"),
        (url, json!({"token": "hunter2"}), "--caller-cert-file=x", "--caller-key-file"),
    ] {
        let config = folder.write("kubeconfig", kubeconfig(url, Some(&Ca::new("any").cert_pem), user));
        let mut gate = Gate::spawn(&sts.brevet, &config, &[flag]);
        assert!(!gate.process.exit().await.success());
        assert_contains(&gate.process.stderr(), words);
        assert!(!gate.process.stderr().contains("hunter2"));
    }
    let config = folder.write("kubeconfig", mirror(&folder, &["h2"]).to_string());
    Gate::start(&sts.brevet, &config, &["--cluster=member9"]).await.process.logged("no cluster 'member9'").await;
}

#[tokio::test]
async fn a_write_that_has_gone_out_is_not_offered_for_a_retry() {
    let (mut sts, folder) = (Sts::start().await, Folder::default());
    let config = folder.write("kubeconfig", mirror(&folder, &["h2"]).to_string());
    let (gate, token) = (Gate::start(&sts.brevet, &config, &["--grace=1s"]).await, sts.token("ci").await);
    let write = tokio::spawn(Answer::to(gate.http2.post(format!("{}/slow", gate.url)).bearer_auth(&token)));
    until("the write to go out", async || gate.metric("open_requests").await == 1.0).await;
    sts.brevet.process.kill();
    let answer = write.await.unwrap();
    assert!(!answer.headers.contains_key("retry-after"));
    answer.says(503, "may have been carried out");
}

#[tokio::test]
async fn a_brevet_that_could_judge_no_token_does_not_count_as_reachable() {
    let (sts, folder) = (Sts::start().await, Folder::default());
    let setup = sts.brevet.setup.replica().set("database", Postgres::url_at(free_port()));
    let stale = setup.spawn();
    stale.process.logged("listening").await;
    let gate = Gate::start(&stale, &folder.write("kubeconfig", mirror(&folder, &["h2"]).to_string()), &[]).await;
    gate.process.logged("it answered 503").await;
    assert_eq!(gate.metric("server_reachable").await, 0.0);
    // An apiserver asks about everybody's tokens, and those of others are still not Brevet's.
    assert!(!stale.accepts("member1", "somebody-elses").await);
}

#[tokio::test]
async fn a_broken_kubeconfig_is_never_passed_over_for_the_pods_own_cluster() {
    let folder = Folder::default();
    mirror(&folder, &["h2"]);
    let mut command = crate::harness::brevet();
    command.args(["gate", "--server=https://127.0.0.1:1", "--cluster=a", "--listen=127.0.0.1:0"]);
    command.args(["--tls-cert-file", &folder.path("tls.crt"), "--tls-key-file", &folder.path("tls.key")]);
    command.envs([("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "1")]);
    for file in [folder.path("mistyped"), folder.write("broken", "{token: hunter2")] {
        let error = run(command.env("KUBECONFIG", file)).await.failed();
        assert_contains(&error, "no usable kubeconfig in KUBECONFIG: ");
        assert!(!error.contains("hunter2"));
    }
}
