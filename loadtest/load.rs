//! A load generator lean enough to keep a server busy from one core: HTTP/1.1 on loopback, requests built beforehand.

use std::{
    cell::{Cell, RefCell},
    time::Instant,
};

use futures_util::future::join_all;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{harness::Process, latency::Latencies};

pub const CONNECTIONS: usize = 32;
const TURNS: usize = 15;

pub struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
pub struct Measured {
    /// Operations for each second of CPU that the server used, in all its threads and in the kernel.
    pub per_cpu_second: f64,
    pub p50: f64,
    pub p99: f64,
}

/// The first two cores that this process may use: one for the server, and one for the load and all else.
pub struct Cores(usize, usize);

impl Cores {
    /// Pins this thread, and so whatever it starts from now on, to the load's core.
    pub fn claim() -> Self {
        let allowed = sched_getaffinity(None).unwrap();
        let mut cores = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core));
        let cores = Self(cores.next().unwrap(), cores.next().expect("the benchmark needs two cores"));
        pin(cores.1);
        cores
    }

    /// Processes that `start` spawns are pinned to the server's core.
    pub async fn for_server<T>(&self, start: impl AsyncFnOnce() -> T) -> T {
        pin(self.0);
        let started = start().await;
        pin(self.1);
        started
    }
}

fn pin(core: usize) {
    let mut set = CpuSet::new();
    set.set(core);
    sched_setaffinity(None, &set).unwrap();
}

/// The bytes of a request. `headers` are whole lines, each ending in CRLF.
pub fn request(method: &str, path: &str, headers: &str, body: &str) -> Vec<u8> {
    format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
        .into_bytes()
}

pub fn post_json(path: &str, body: &serde_json::Value) -> Vec<u8> {
    request("POST", path, "Content-Type: application/json\r\n", &body.to_string())
}

/// Runs `operation(connection, index)` for each index below `count`, on [`CONNECTIONS`] connections at once.
pub async fn measure(
    server: &Process,
    port: u16,
    count: usize,
    operation: impl AsyncFn(&mut Connection, usize),
) -> Measured {
    measure_in_turns(&[(server, port)], count, async |_, connection, index| operation(connection, index).await).await[0]
}

/// The same for each of these servers, whose number `operation` gets first. They take short turns, and so meet the same
/// swings in the machine's speed.
pub async fn measure_in_turns(
    servers: &[(&Process, u16)],
    count: usize,
    operation: impl AsyncFn(usize, &mut Connection, usize),
) -> Vec<Measured> {
    let mut sides = Vec::new();
    for (server, port) in servers {
        let connections = join_all((0..CONNECTIONS).map(|_| Connection::open(*port))).await;
        sides.push((connections, RefCell::new(Latencies::default()), server.cpu_seconds()));
    }
    let turn = if servers.len() == 1 { count } else { count.div_ceil(TURNS) };
    for first in (0..count).step_by(turn) {
        for (side, (connections, latencies, _)) in sides.iter_mut().enumerate() {
            let next = Cell::new(first);
            let work = async |connection: &mut Connection| {
                while let index = next.replace(next.get() + 1)
                    && index < count.min(first + turn)
                {
                    let started = Instant::now();
                    operation(side, connection, index).await;
                    latencies.borrow_mut().record(started.elapsed());
                }
            };
            join_all(connections.iter_mut().map(&work)).await;
        }
    }
    let mut measured = Vec::new();
    for ((server, _), (_, latencies, cpu)) in servers.iter().zip(sides) {
        let (per_cpu_second, mut all) = (count as f64 / (server.cpu_seconds() - cpu), latencies.into_inner());
        measured.push(Measured { per_cpu_second, p50: all.percentile(50.0), p99: all.percentile(99.0) });
    }
    measured
}

/// Sends these requests in turn, `count` in all. Every answer must hold `wanted`.
pub async fn repeat(server: &Process, port: u16, count: usize, requests: &[Vec<u8>], wanted: &str) -> Measured {
    let send = async |connection: &mut Connection, index: usize| {
        let answer = connection.send(&requests[index % requests.len()]).await;
        assert!(answer.contains(wanted), "expected {wanted} in {answer}");
    };
    measure(server, port, count, send).await
}

impl Connection {
    async fn open(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream, buffer: Vec::with_capacity(16 << 10) }
    }

    /// The body of the answer, which must be a 200. A chunked body is returned with its framing.
    pub async fn send(&mut self, request: &[u8]) -> &str {
        self.stream.write_all(request).await.unwrap();
        self.buffer.clear();
        loop {
            assert_ne!(self.stream.read_buf(&mut self.buffer).await.unwrap(), 0, "the server hung up");
            if let Some(start) = body_start(&self.buffer) {
                let answer = str::from_utf8(&self.buffer).unwrap();
                assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
                return &answer[start..];
            }
        }
    }
}

/// `None` until the whole answer is there.
fn body_start(answer: &[u8]) -> Option<usize> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = response.parse(answer).unwrap() else { return None };
    let length = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let is_whole = match length {
        Some(length) => answer.len() >= start + str::from_utf8(length.value).unwrap().parse::<usize>().unwrap(),
        None => answer.ends_with(b"0\r\n\r\n"),
    };
    is_whole.then_some(start)
}

/// The text of a JSON string field, found without parsing the rest.
pub fn field<'a>(body: &'a str, name: &str) -> &'a str {
    let rest = body.split_once(&format!("\"{name}\":\"")).unwrap_or_else(|| panic!("no {name} in {body}")).1;
    rest.split('"').next().unwrap()
}
