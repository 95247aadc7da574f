//! Exec, attach and port-forward: kubectl, the gate, the apiserver, and a stand-in for the kubelet.

use std::io::{PipeWriter, Write};

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::rig::{Gate, Rig};
use crate::harness::{Answer, Process, free_port, now, until};

/// kubectl with a pipe to its standard input.
pub struct Shell {
    pub process: Process,
    input: PipeWriter,
}

impl Shell {
    pub async fn open(rig: &Rig, gate: &Gate, token: &str, verb: &str, websocket: bool) -> Self {
        let (reader, input) = std::io::pipe().unwrap();
        let mut command = gate.kubectl(rig, json!({"token": token}));
        command.args([verb, "-i", "web", "-c", "quiet"]).args(["--", "cat"].iter().filter(|_| verb == "exec"));
        command.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websocket.to_string()).stdin(reader);
        let mut shell = Self { process: Process::spawn(&mut command), input };
        shell.echoes("hello").await;
        shell
    }

    pub async fn echoes(&mut self, words: &str) {
        writeln!(self.input, "{words}").unwrap();
        until("the echo", async || {
            assert!(self.process.is_running(), "kubectl has ended");
            self.process.stdout().contains(words)
        })
        .await;
    }

    /// Ends the input, after which the command must end well.
    pub async fn leave(self) {
        let Self { mut process, input } = self;
        drop(input);
        assert!(process.exit().await.success());
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn exec_and_attach_work_by_websocket_and_by_spdy() {
    let (rig, gate) = &Rig::with_gate().await;
    let token = rig.sts.token("Zoë").await;
    for (verb, websocket) in [("exec", true), ("exec", false), ("attach", true), ("attach", false)] {
        Shell::open(rig, gate, &token, verb, websocket).await.leave().await;
        // kubectl falls back to SPDY in silence. A WebSocket starts with a GET, and SPDY with a POST.
        rig.audited(|line| {
            (line["objectRef"]["subresource"] == verb && line["verb"] == if websocket { "get" } else { "create" })
                && (line["responseStatus"]["code"] == 101 && line["impersonatedUser"]["username"] == "corp:Zoë")
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn revocation_ends_exec_port_forward_and_logs() {
    let (rig, gate) = &Rig::with_gate().await;
    let (stolen, other) = (rig.sts.token("ci").await, rig.sts.token("ci").await);
    let kubectl = || gate.kubectl(rig, json!({"token": stolen}));
    let mut bystander = Shell::open(rig, gate, &other, "exec", true).await;
    let mut log = Process::spawn(kubectl().args(["logs", "-f", "web", "-c", "quiet"]));
    until("the line of the log, ahead of its end", async || log.stdout() == "hello\n").await;
    let mut open = Vec::new();
    for websocket in [true, false] {
        let (port, mut command) = (free_port(), kubectl());
        command.args(["port-forward", "--address=127.0.0.1", "web", &format!("{port}:80")]);
        let forward = Process::spawn(command.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websocket.to_string()));
        until("the forwarded port", async || forward.stdout().contains("Forwarding from")).await;
        let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.write_u32(0xfeed).await.unwrap();
        assert_eq!(socket.read_u32().await.unwrap(), 0xfeed);
        open.push((forward, socket, Shell::open(rig, gate, &stolen, "exec", websocket).await));
    }

    rig.sts.revoke(&stolen).await;
    assert_eq!(gate.cut(&stolen).await["requests"], 5);
    assert!(!log.exit().await.success());
    for (forward, _socket, shell) in &mut open {
        forward.exit().await;
        shell.process.exit().await;
    }
    until("their ends at the kubelet", async || rig.kubelet.open_streams() == 1).await;
    bystander.echoes("still here").await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn expiry_ends_an_exec() {
    let (rig, gate) = &Rig::with_gate().await;
    let expiry = now() + 5;
    let mut socket = gate.websocket(&rig.sts.token_until(expiry).await).await;
    let _ = socket.read_to_end(&mut Vec::new()).await;
    assert!(now() >= expiry, "it ended early");
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_websocket_may_carry_its_token_as_a_subprotocol() {
    let (rig, gate) = &Rig::with_gate().await;
    let mut socket = gate.websocket(&rig.sts.token("browser").await).await;
    // A binary frame, masked with zeros, for the channel of standard input.
    socket.write_all(b"\x82\x85\0\0\0\0\x00ping").await.unwrap();
    let mut heard = Vec::new();
    while !heard.ends_with(b"\x01ping") {
        heard.push(socket.read_u8().await.unwrap());
    }
}

/// After the refusal, the same connection must still lead to the gate, and not to the apiserver behind it.
#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_refused_upgrade_opens_no_tunnel() {
    let (rig, gate) = &Rig::with_gate().await;
    let (http, token) = (super::rig::client(&gate.ca, reqwest::Version::HTTP_11), rig.sts.token("ci").await);
    let request = gate.request(&http, &token, "/api/v1/namespaces/default/pods/web/exec?command=sh&stdout=true");
    Answer::to(request.header("connection", "Upgrade").header("upgrade", "SPDY/3.1")).await.says(403, "corp:ci");
    Answer::to(http.get(format!("{}/version", gate.url))).await.says(401, "brevet gate");
}
