//! Strangers' floods. Each would hold far more than the listener's budget, and comes from the honest caller's own address.

use std::{net::Ipv4Addr, time::Duration};

use serde_json::json;
use tokio::{io::AsyncReadExt, time::timeout};

use crate::{
    floods::{Endpoint, Flood},
    harness::{Answer, Brevet, brevet::exchange_form, free_port, http_client, metric, until},
    server::{TARGET, start},
};

const ASSET: &str = "/docs/swagger-ui-bundle.js";
const EVICTED: &str = r#"brevet_connections_evicted_total{pool="anonymous"}"#;

fn endpoint(brevet: &Brevet) -> Endpoint {
    Endpoint::at(&brevet.url, Some(&brevet.setup.ca.cert_pem), Ipv4Addr::LOCALHOST)
}

async fn is_bounded_and_harms_nobody(flood: Flood) {
    let (idp, brevet) = start(|setup| setup.set("connectionMemoryMiB", 32)).await;
    let token = brevet.token(&idp.jwt(json!({})), TARGET).await;
    let before = brevet.process.memory_mib("VmHWM");
    let _held = flood.send(&endpoint(&brevet)).await;
    until("an eviction", async || brevet.metric(EVICTED).await > 0.0).await;

    assert!(brevet.accepts("karmada", &token).await);
    let newcomer = || http_client(Some(&brevet.setup.ca.cert_pem)).build().unwrap();
    let groups: Vec<String> = (0..200).map(|index| format!("{index:0100}")).chain(["team-a".to_owned()]).collect();
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "spec": {"user": "alice", "groups": groups}});
    let review = newcomer().post(format!("{}/clusters/karmada/subjectaccessreview", brevet.url)).json(&review);
    assert_eq!(Answer::to(review).await.expect(200)["status"], json!({"allowed": false}));
    let jwt = idp.jwt(json!({ "groups": groups }));
    Answer::to(newcomer().post(format!("{}/token", brevet.url)).form(&exchange_form(&jwt, TARGET))).await.expect(200);

    let growth = brevet.process.memory_mib("VmHWM") - before;
    assert!(growth < 64.0, "{flood:?} took {growth} MiB");
}

macro_rules! floods {
    ($($name:ident: $flood:expr,)*) => {
        $(#[tokio::test]
        async fn $name() {
            is_bounded_and_harms_nobody($flood).await;
        })*
    };
}

floods! {
    unread_assets_are_bounded: Flood::UnreadAnswers(ASSET),
    unread_api_documents_are_bounded: Flood::UnreadAnswers("/openapi.json"),
    unread_metrics_are_bounded: Flood::UnreadAnswers("/metrics"),
    unread_pipelines_are_bounded: Flood::UnreadPipeline(ASSET),
    streams_with_large_headers_are_bounded: Flood::LargeHeaders,
    streams_with_compressed_headers_are_bounded: Flood::CompressedHeaders,
    buffers_pinned_by_the_header_table_are_bounded: Flood::PinnedBuffers,
    unfinished_http1_headers_are_bounded: Flood::UnfinishedHttp1Headers,
    unfinished_http2_headers_are_bounded: Flood::UnfinishedHttp2Headers,
    unfinished_bodies_are_bounded: Flood::UnfinishedBodies("/clusters/karmada/admissionreview"),
    idle_connections_are_bounded: Flood::IdleConnections,
}

#[tokio::test]
async fn a_stranger_that_resets_streams_without_end_is_hung_up_on() {
    let (_idp, brevet) = start(|setup| setup).await;
    let mut held = Flood::RapidResets.send(&endpoint(&brevet)).await;
    assert!(!held.is_empty());
    for stream in &mut held {
        // Any connection that ignores pings is closed after 50 s.
        let _ = timeout(Duration::from_secs(30), stream.read_to_end(&mut Vec::new()))
            .await
            .expect("the connection stayed open");
    }
    assert_eq!(brevet.metric(EVICTED).await, 0.0);
}

#[tokio::test]
async fn an_answer_that_is_never_read_is_not_held_for_ever() {
    let (_idp, brevet) = start(|setup| setup.without_tls()).await;
    let mut stream = tokio::net::TcpStream::connect(brevet.url.replace("http://", "")).await.unwrap();
    let requests = format!("GET {ASSET} HTTP/1.1\r\nHost: a\r\n\r\n").repeat(20);
    tokio::io::AsyncWriteExt::write_all(&mut stream, requests.as_bytes()).await.unwrap();
    // Reading would let the server go on. A write fails once the other end has closed.
    until("the server to hang up", async || stream.try_write(b"\r\n").is_err()).await;
}

#[tokio::test]
async fn the_operations_port_has_a_budget_of_its_own() {
    let ops = format!("127.0.0.1:{}", free_port());
    let (_idp, brevet) = start(|setup| setup.set("opsListen", ops.as_str())).await;
    let (endpoint, before) = (Endpoint::at(&ops, None, Ipv4Addr::LOCALHOST), brevet.process.memory_mib("VmHWM"));
    let _held =
        [Flood::UnreadPipeline("/metrics").send(&endpoint).await, Flood::UnfinishedHttp1Headers.send(&endpoint).await];
    brevet.process.logged("connections are at their limit").await;
    let metrics = Answer::to(http_client(None).build().unwrap().get(format!("http://{ops}/metrics"))).await;
    assert_eq!(metric(&metrics.text, EVICTED), Some(0.0));
    let growth = brevet.process.memory_mib("VmHWM") - before;
    assert!(growth < 48.0, "{growth} MiB");
}

#[tokio::test]
async fn with_few_open_files_a_flood_of_connections_leaves_room_for_a_newcomer() {
    let (idp, brevet) = start(|setup| setup).await;
    let mut command = std::process::Command::new("sh");
    let setup = brevet.setup.replica();
    command.args([
        "-c",
        r#"ulimit -n 512 && exec "$0" serve --config "$1""#,
        env!("CARGO_BIN_EXE_brevet"),
        &setup.save(),
    ]);
    let mut brevet = setup.attach(crate::harness::Process::spawn(command.env_clear()));
    brevet.wait_ready().await;
    let _held = Flood::UnfinishedHttp1Headers.send(&endpoint(&brevet)).await;
    brevet.http = http_client(Some(&brevet.setup.folder.read("ca.crt"))).build().unwrap();
    brevet.token(&idp.jwt(json!({})), TARGET).await;
}

#[tokio::test]
async fn a_review_may_not_name_audiences_without_end() {
    let (_idp, brevet) = start(|setup| setup).await;
    let ask = async |count: usize| {
        let review =
            json!({"apiVersion": "authentication.k8s.io/v1", "spec": {"token": "a", "audiences": vec![""; count]}});
        Answer::to(brevet.post("/clusters/karmada/tokenreview").json(&review)).await
    };
    ask(256).await.expect(200);
    ask(257).await.says(400, "limit of 256 audiences");
}
