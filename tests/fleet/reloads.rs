//! Changing the config and the TLS files under a running server, and stopping it.

use std::{os::unix::fs::symlink, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    harness::{
        Answer, Ca, Idp, Process, Setup, assert_contains, brevet, brevet::exchange_form, claims_of, free_port,
        http_client, process::Signal, until,
    },
    server::{TARGET, start},
};

#[tokio::test]
async fn a_swapped_symlink_reloads_and_a_bad_config_leaves_the_last_good_one() {
    let idp = Idp::start().await;
    let setup = Setup::new(&idp);
    let (root, good) = (setup.folder.root().to_owned(), setup.config.to_string());
    // As the kubelet updates a mounted ConfigMap.
    let swap = |version: &str, text: &str| {
        std::fs::create_dir(root.join(version)).unwrap();
        std::fs::write(root.join(version).join("config"), text).unwrap();
        symlink(version, root.join("..next")).unwrap();
        std::fs::rename(root.join("..next"), root.join("..data")).unwrap();
    };
    swap("..1", &good);
    symlink("..data/config", root.join("mounted.yaml")).unwrap();
    let process = Process::spawn(brevet().args(["serve", "--config", &setup.folder.path("mounted.yaml")]));
    let mut server = setup.attach(process);
    server.wait_ready().await;
    let jwt = idp.jwt(json!({}));
    server.token(&jwt, TARGET).await;

    // The issuer's keys survive the reload, though it is down.
    idp.set_down(true);
    let longer = good.replace(r#""name":"teams""#, r#""name":"renamed","ttl":"45m""#);
    swap("..2", &longer);
    until("the reload", async || claims_of(&server.token(&jwt, TARGET).await)["brevet"]["rule"] == "renamed").await;
    assert_eq!(server.exchange(&jwt, TARGET).await.expect(200)["expires_in"], 2700);

    let moved = good.replace(r#""listen":"127.0.0.1"#, r#""listen":"127.0.0.2"#);
    for (version, text, words) in
        [("..3", good.replace("rules", "rule"), "unknown key 'rule'"), ("..4", moved, "listen has changed")]
    {
        swap(version, &text);
        server.process.audited("config.refused", |line| line["reason"].as_str().unwrap().contains(words)).await;
        assert_eq!(claims_of(&server.token(&jwt, TARGET).await)["brevet"]["rule"], "renamed");
    }
    assert_eq!(server.metric(r#"brevet_config_reloads_total{result="failed"}"#).await, 2.0);
    assert_eq!(server.metric("brevet_config_last_reload_successful").await, 0.0);
    server.process.signal(Signal::HUP);
    until("a reload on SIGHUP", async || server.process.audit("config.refused").len() == 3).await;
}

#[tokio::test]
async fn a_new_certificate_is_served_once_its_key_is_there_too() {
    let (_idp, server) = start(|setup| setup).await;
    let is_trusted = async |ca: &Ca| {
        http_client(Some(&ca.cert_pem)).build().unwrap().get(format!("{}/readyz", server.url)).send().await.is_ok()
    };
    let next = Ca::new("next");
    let leaf = next.server();
    server.setup.folder.write("tls.crt", leaf.cert_pem);
    server.process.logged("are not a certificate and its key").await;
    assert!(is_trusted(&server.setup.ca).await && !is_trusted(&next).await);
    server.setup.folder.write("tls.key", leaf.key_pem);
    until("the new certificate", async || is_trusted(&next).await).await;
}

#[tokio::test]
async fn a_stop_finishes_the_request_in_progress_after_saying_not_ready() {
    let ops = format!("127.0.0.1:{}", free_port());
    let (idp, mut server) = start(|setup| setup.without_tls().set("shutdownDelay", "2s").set("opsListen", &*ops)).await;
    server.get("/metrics").await.expect(404);
    let body = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(exchange_form(&idp.jwt(json!({})), TARGET))
        .finish();
    let address = server.url.replace("http://", "");
    let mut slow = TcpStream::connect(&address).await.unwrap();
    let head = format!(
        "POST /token HTTP/1.1\r\nHost: a\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    slow.write_all(head.as_bytes()).await.unwrap();

    server.process.signal(Signal::TERM);
    until("the listener to close", async || TcpStream::connect(&address).await.is_err()).await;
    Answer::to(server.http.get(format!("http://{ops}/readyz"))).await.says(503, "shutting down");
    tokio::time::sleep(Duration::from_millis(1500)).await;
    slow.write_all(body.as_bytes()).await.unwrap();
    let mut answer = String::new();
    slow.read_to_string(&mut answer).await.unwrap();
    assert_contains(&answer, "access_token");
    assert!(server.process.exit().await.success());
    assert_eq!(server.process.audit("exchange.granted").len(), 1);
}

#[tokio::test]
async fn a_stop_under_load_drops_no_request_and_no_audit_line() {
    let (idp, mut server) = start(|setup| setup.set("rateLimit", "off")).await;
    let (jwt, url) = (idp.jwt(json!({})), format!("{}/token", server.url));
    let client = async |is_http2: bool| {
        let builder = http_client(Some(&server.setup.ca.cert_pem));
        let (http, mut granted) = (if is_http2 { builder } else { builder.http1_only() }.build().unwrap(), 0);
        loop {
            match Answer::try_to(http.post(&url).form(&exchange_form(&jwt, TARGET))).await {
                Ok(answer) => granted += usize::from(answer.expect(200)["access_token"].is_string()),
                // Never sent, so the client may take it to another replica.
                Err(error) if error.is_connect() => return granted,
                Err(error) => panic!("a request was dropped: {error:?}"),
            }
        }
    };
    let stop = async {
        until("some load", async || server.process.stdout().matches("exchange.granted").count() > 50).await;
        let id = rustix::process::Pid::from_raw(server.process.id() as i32).unwrap();
        rustix::process::kill_process(id, Signal::TERM).unwrap();
    };
    let (granted, ()) = tokio::join!(join_all((0..8).map(|number| client(number % 2 == 0))), stop);
    assert!(server.process.exit().await.success());
    assert_eq!(server.process.audit("exchange.granted").len(), granted.iter().sum::<usize>());
}
