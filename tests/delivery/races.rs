//! The projector beside other writers. `projector.rs` runs these scenarios.

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Method, Uri},
};
use futures_util::stream;
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};

use super::{
    projector::{World, assert_backs_off},
    secrets::{Namespace, Projector, value},
};
use crate::harness::{PATIENCE, apiserver::kubeconfig, until};

pub async fn a_conflict_loses_neither_write(world: &World) {
    let namespace = Namespace::new(&world.cluster, "conflict").await;
    namespace.add("long", json!({})).await;
    let started = Instant::now();
    let (projector, mut writes) = projector_with_held_writes(world, &namespace).await;
    for round in 0..3 {
        let _held = writes.next().await;
        namespace.patch("long", json!({"stringData": {"other": round.to_string()}})).await;
    }
    drop(writes.next().await);
    assert_backs_off(4, started);
    drop(writes);
    assert!(world.server.accepts("west", &namespace.next_token("long", "").await).await);
    assert_eq!(value(&namespace.get("long").await, "other").unwrap(), "2");
    assert!(projector.renewals("conflict").await >= 3);
}

pub async fn a_write_in_flight_reaches_no_secret_that_has_left(world: &World) {
    let namespace = Namespace::new(&world.cluster, "in-flight").await;
    let (projector, mut writes) = projector_with_held_writes(world, &namespace).await;

    // The projector is frozen, so it cannot withdraw the write when it hears of the change.
    let mut process = projector.process;
    for (name, method, body, status) in
        [("long-a", "PATCH", Some(json!({"metadata": {"labels": null}})), 409), ("long-b", "DELETE", None, 404)]
    {
        namespace.add(name, json!({})).await;
        let held = writes.next().await;
        process.signal(rustix::process::Signal::STOP);
        namespace.request(method, name, body).await.expect(200);
        assert_eq!(held.release().await, status);
        process.signal(rustix::process::Signal::CONT);
    }
    assert_eq!(value(&namespace.get("long-a").await, "token"), None);
    namespace.request("GET", "long-b", None).await.expect(404);
}

pub async fn a_fight_over_the_key_is_slowed_and_reported(World { idp, server, cluster }: &World) {
    let namespace = Namespace::new(cluster, "fight").await;
    namespace.add("long", json!({})).await;
    let _projector = namespace.projector(idp, server).await;
    let mut lost = Instant::now();
    for _ in 0..3 {
        namespace.next_token("long", "from-git").await;
        lost = Instant::now();
        namespace.patch("long", json!({"stringData": {"token": "from-git"}})).await;
    }
    namespace.event("long", "Overwritten").await;
    namespace.next_token("long", "from-git").await;
    assert!(lost.elapsed().as_secs() >= 2);
}

pub async fn replicas_adopt_each_others_tokens_and_take_over(World { idp, server, cluster }: &World) {
    let namespace = Namespace::new(cluster, "replicas").await;
    let (first, second) = tokio::join!(namespace.projector(idp, server), namespace.projector(idp, server));
    for number in 0..10 {
        namespace.add(&format!("long-{number}"), json!({})).await;
    }
    tokio::join!(first.until_fresh(10), second.until_fresh(10));
    let third = namespace.projector(idp, server).await;
    third.until_fresh(10).await;
    assert_eq!((first.renewals("ok").await + second.renewals("ok").await, third.renewals("ok").await), (10, 0));

    drop((first, second));
    let old = namespace.next_token("long-0", "").await;
    server.post("/revoke").form(&[("token", &old)]).send().await.unwrap().error_for_status().unwrap();
    assert!(server.accepts("west", &namespace.next_token("long-0", &old).await).await);
    until("the count", async || third.metric("revoked_total").await == 1).await;
}

struct Writes(mpsc::UnboundedReceiver<HeldWrite>);

/// A patch on its way to the apiserver. It goes on when this is dropped.
struct HeldWrite {
    go: oneshot::Sender<()>,
    status: oneshot::Receiver<u16>,
}

impl Writes {
    async fn next(&mut self) -> HeldWrite {
        tokio::time::timeout(PATIENCE, self.0.recv()).await.unwrap().unwrap()
    }
}

impl HeldWrite {
    async fn release(self) -> u16 {
        drop(self.go);
        self.status.await.unwrap()
    }
}

/// A projector that reaches the apiserver through a relay, which holds each patch until the test lets it go.
async fn projector_with_held_writes(world: &World, namespace: &Namespace<'_>) -> (Projector, Writes) {
    let (hold, writes) = mpsc::unbounded_channel();
    let upstream = Arc::new((world.cluster.http.clone(), world.cluster.url.clone()));
    let relay = Router::new().fallback(move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
        let ((go, wait), (tell, status)) = (oneshot::channel(), oneshot::channel());
        if method == Method::PATCH {
            drop(hold.send(HeldWrite { go, status }));
            let _ = wait.await;
        }
        let request = upstream.0.request(method, format!("{}{uri}", upstream.1)).headers(headers).body(body);
        let answer = request.send().await.unwrap();
        let _ = tell.send(answer.status().as_u16());
        let status = answer.status();
        let chunks = stream::unfold(answer, async |mut answer| Some((answer.chunk().await.transpose()?, answer)));
        (status, Body::from_stream(chunks))
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, relay).await.unwrap() });
    let config = kubeconfig(&url, None, json!({"token": namespace.account_token}));
    let flags = ["--kubeconfig", &world.cluster.folder.write(namespace.name, config), "--namespace", namespace.name];
    (Projector::start(&world.idp, &world.server, &flags).await, Writes(writes))
}
