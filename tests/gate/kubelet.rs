//! A stand-in for the kubelet of the pod `team-a/web`. Exec, attach and port-forward echo; its logs never end.

#![allow(dead_code)]

use std::{
    convert::Infallible,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use axum::{body::Body, response::Response};
use brevet::infra::net::{
    listener::{Budget, Listener, Traffic},
    tls,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Request;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::rig::POD;
use crate::harness::Apiserver;

pub struct Kubelet {
    /// The bytes of log sent. Each open stream holds a reference to it.
    sent: Arc<AtomicUsize>,
    _stop: DropGuard,
}

impl Kubelet {
    /// Serves, and registers its node and its pod. The container `quiet` logs one line, and `flood` all that it can.
    pub async fn start(apiserver: &Apiserver) -> Self {
        let file = |name| apiserver.folder.root().join(name);
        let tls = Arc::new(ArcSwap::new(tls::server_config(&file("tls.crt"), &file("tls.key"), false).unwrap()));
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), Some(tls), Traffic::Proxy { read_ahead: 0 }).unwrap();
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.address().port()}},
        });
        let containers = ["quiet", "flood"].map(|name| json!({"name": name, "image": "none"}));
        let pod = json!({"metadata": {"name": "web"}, "spec": {"nodeName": "node", "containers": containers}});
        for (method, path, body) in [
            ("POST", "/api/v1/nodes", json!({"metadata": {"name": "node"}, "status": status})),
            ("POST", "/api/v1/namespaces/team-a/pods", pod),
            ("PATCH", &format!("{POD}/status"), json!({"status": {"phase": "Running"}})),
        ] {
            let answer = apiserver.request(&apiserver.admin_token, method, path, Some(body)).await;
            assert!(answer.status < 300, "{answer:?}");
        }
        let (sent, stop) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
        let weak = Arc::downgrade(&sent);
        let handler = tower::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(request, weak.upgrade().unwrap_or_default())))
        });
        tokio::spawn(listener.serve(handler, Budget::new(usize::MAX, 0), stop.clone()));
        Self { sent, _stop: stop.drop_guard() }
    }

    pub fn open_streams(&self) -> usize {
        Arc::strong_count(&self.sent) - 1
    }

    pub fn sent(&self) -> usize {
        self.sent.load(Relaxed)
    }

    /// Waits until the flood of logs has backed up all the way to here.
    pub async fn backed_up(&self) {
        crate::harness::until("the log to back up", async || {
            let before = self.sent();
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            before > 0 && self.sent() == before
        })
        .await;
    }
}

fn answer(mut request: Request<Incoming>, sent: Arc<AtomicUsize>) -> Response {
    let path = request.uri().path().to_owned();
    if path.starts_with("/containerLogs/") {
        let (line, count) =
            if path.ends_with("flood") { ("flood\n".repeat(5000), usize::MAX) } else { ("hello\n".into(), 1) };
        let lines = stream::repeat(Bytes::from(line)).take(count).chain(stream::pending());
        return Response::new(Body::from_stream(lines.map(move |line| {
            sent.fetch_add(line.len(), Relaxed);
            Ok::<_, Infallible>(line)
        })));
    }
    // A client opens its streams in a fixed order: errors (1), then the data (3), or stdin (3) and stdout (5).
    let (protocol, out) =
        if path.starts_with("/portForward/") { ("portforward.k8s.io", 3) } else { ("v4.channel.k8s.io", 5) };
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let _ = echo(TokioIo::new(upgrade.await.unwrap()), out).await;
        drop(sent);
    });
    let head = Response::builder().status(101).header("connection", "Upgrade").header("upgrade", "SPDY/3.1");
    head.header("x-stream-protocol-version", protocol).body(Body::empty()).unwrap()
}

/// Just enough SPDY/3.1 to accept every stream, and to send what comes on stream 3 back on `out`.
async fn echo(mut socket: impl AsyncRead + AsyncWrite + Unpin, out: u32) -> io::Result<()> {
    const SYN_STREAM: u32 = 0x8003_0001;
    const SYN_REPLY: u32 = 0x8003_0002;
    const FIN: u32 = 1 << 24;
    // A block of no headers, stored and flushed as zlib does it.
    const NO_HEADERS: &[u8] = b"\x00\x04\x00\xfb\xff\0\0\0\0\x00\x00\x00\xff\xff";
    let frame = |kind: u32, flags: u32, data: &[u8]| {
        [&kind.to_be_bytes(), &(flags | data.len() as u32).to_be_bytes(), data].concat()
    };
    let mut zlib_header = &b"\x78\x01"[..];
    loop {
        let (kind, size) = (socket.read_u32().await?, socket.read_u32().await?);
        let mut data = vec![0; (size % FIN) as usize];
        socket.read_exact(&mut data).await?;
        let reply = match kind {
            SYN_STREAM => frame(SYN_REPLY, 0, &[&data[..4], std::mem::take(&mut zlib_header), NO_HEADERS].concat()),
            3 if size & FIN == 0 => frame(out, 0, &data),
            3 => [frame(out, FIN, &data), frame(7, FIN, &[]), frame(1, FIN, &[])].concat(),
            _ => continue,
        };
        socket.write_all(&reply).await?;
        socket.flush().await?;
    }
}
