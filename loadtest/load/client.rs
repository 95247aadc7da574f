//! Sending a request by plain HTTP/1.1, or by HTTP/2 over TLS, at the least cost to the sender.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use futures_util::future::join_all;
use h2::client::SendRequest;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use super::{IN_FLIGHT, Server};

/// An apiserver sends all its reviews as streams of one connection, so this stands for two apiservers.
const HTTP2_CONNECTIONS: usize = 2;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Protocol {
    /// Plain HTTP/1.1, with a connection for each request in flight
    Http1,
    /// HTTP/2 over TLS, with few connections and many streams, as apiservers use it
    Http2,
}

/// A request, ready for either protocol.
pub struct Request {
    /// All of it, as HTTP/1.1 sends it.
    http1: Vec<u8>,
    head: http::Request<()>,
    body: Bytes,
}

/// Sends one request at a time.
pub struct Client {
    transport: Transport,
    buffer: Vec<u8>,
}

enum Transport {
    Http1(TcpStream),
    /// A connection that other clients use too.
    Http2(SendRequest<Bytes>),
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http1 => write!(f, "Plain HTTP/1.1, {IN_FLIGHT} connections"),
            Self::Http2 => {
                write!(
                    f,
                    "TLS with HTTP/2, {HTTP2_CONNECTIONS} connections of {} streams",
                    IN_FLIGHT / HTTP2_CONNECTIONS
                )
            }
        }
    }
}

impl Request {
    pub fn new(method: &str, path: &str, headers: &[(&str, &str)], body: String) -> Self {
        let length = body.len().to_string();
        let mut http1 = format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\n");
        let mut head = http::Request::builder().method(method).uri(format!("https://localhost{path}"));
        for (name, value) in headers.iter().copied().chain([("Content-Length", length.as_str())]) {
            http1.extend([name, ": ", value, "\r\n"]);
            head = head.header(name, value);
        }
        http1.extend(["\r\n", &body]);
        Self { http1: http1.into_bytes(), head: head.body(()).unwrap(), body: body.into() }
    }

    pub fn post_json(path: &str, body: &serde_json::Value) -> Self {
        Self::new("POST", path, &[("Content-Type", "application/json")], body.to_string())
    }
}

impl Client {
    /// [`IN_FLIGHT`] clients, with every handshake done.
    pub(super) async fn connect_all(server: &Server<'_>) -> Vec<Self> {
        let client = |transport| Self { transport, buffer: Vec::with_capacity(16 << 10) };
        let Some(ca_pem) = server.ca_pem else {
            let streams = join_all((0..IN_FLIGHT).map(|_| connect(server.port))).await;
            return streams.into_iter().map(Transport::Http1).map(client).collect();
        };
        let connections = join_all((0..HTTP2_CONNECTIONS).map(|_| connect_http2(server.port, ca_pem))).await;
        connections.into_iter().cycle().take(IN_FLIGHT).map(Transport::Http2).map(client).collect()
    }

    /// The body of the answer, which must be a 200. A chunked body is returned with its framing.
    pub async fn send(&mut self, request: &Request) -> &str {
        self.buffer.clear();
        match &mut self.transport {
            Transport::Http1(stream) => send_http1(stream, request, &mut self.buffer).await,
            Transport::Http2(connection) => send_http2(connection, request, &mut self.buffer).await,
        }
    }
}

async fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

async fn connect_http2(port: u16, ca_pem: &str) -> SendRequest<Bytes> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca_pem.as_bytes()).unwrap()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let connector = TlsConnector::from(Arc::new(config));
    let stream = connector.connect("localhost".try_into().unwrap(), connect(port).await).await.unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]), "the server does not offer HTTP/2");
    // Go's client opens a window of 1 GiB too, so a server never waits for flow control.
    let mut builder = h2::client::Builder::new();
    let (sender, connection) = builder.initial_connection_window_size(1 << 30).handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn send_http1<'a>(stream: &mut TcpStream, request: &Request, buffer: &'a mut Vec<u8>) -> &'a str {
    stream.write_all(&request.http1).await.unwrap();
    loop {
        assert_ne!(stream.read_buf(buffer).await.unwrap(), 0, "the server hung up");
        if let Some(start) = body_start(buffer) {
            let answer = str::from_utf8(buffer).unwrap();
            assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
            return &answer[start..];
        }
    }
}

async fn send_http2<'a>(connection: &mut SendRequest<Bytes>, request: &Request, buffer: &'a mut Vec<u8>) -> &'a str {
    std::future::poll_fn(|context| connection.poll_ready(context)).await.unwrap();
    let (response, mut stream) = connection.send_request(request.head.clone(), request.body.is_empty()).unwrap();
    if !request.body.is_empty() {
        stream.send_data(request.body.clone(), true).unwrap();
    }
    let (head, mut body) = response.await.unwrap().into_parts();
    while let Some(chunk) = body.data().await {
        let chunk = chunk.unwrap();
        body.flow_control().release_capacity(chunk.len()).unwrap();
        buffer.extend_from_slice(&chunk);
    }
    let answer = str::from_utf8(buffer).unwrap();
    assert_eq!(head.status, 200, "{answer}");
    answer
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
