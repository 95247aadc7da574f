//! What a stranger with no credential can send to a listener on loopback, written byte by byte: no HTTP client would.

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpSocket, UnixStream},
    time::timeout,
};
use tokio_rustls::TlsConnector;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// The one byte that stands for `accept-encoding: gzip, deflate`.
const COMMON_HEADER: u8 = 0x80 | 16;

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub enum Endpoint {
    /// A port of 127.0.0.1, and the loopback address to connect from. With no CA it speaks plain HTTP/1.1.
    Port { port: u16, ca_pem: Option<String>, from: Ipv4Addr },
    /// A Unix socket that speaks HTTP/2.
    Socket(String),
}

#[derive(Clone, Copy, Debug)]
pub enum Flood {
    /// Asks for this path a thousand times on each HTTP/2 connection, and reads nothing.
    UnreadAnswers(&'static str),
    /// The same by HTTP/1.1.
    UnreadPipeline(&'static str),
    /// A thousand streams on each connection, with 56 KiB of headers and a body that never comes.
    LargeHeaders,
    /// The same with 1 KiB of headers that decodes to 1,000 fields.
    CompressedHeaders,
    /// Requests that each leave an entry in the table of earlier headers, and with it a read buffer of 16 KiB.
    PinnedBuffers,
    UnfinishedHttp1Headers,
    UnfinishedHttp2Headers,
    /// All but the last byte of an 8 MiB body.
    UnfinishedBodies(&'static str),
    /// All but the last byte of fifteen gRPC messages on each connection.
    UnfinishedMessages,
    /// Streams that are reset as soon as they are opened.
    RapidResets,
    IdleConnections,
}

impl Flood {
    /// Sends the flood once. The connections are returned open, unless the listener has closed them.
    pub async fn send(self, endpoint: &Endpoint) -> Vec<Box<dyn Stream>> {
        let hard = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard }).unwrap();
        let (connections, pieces, is_http2) = self.shape();
        let tls = endpoint.connector(is_http2);
        let one = async |_| {
            let mut stream = timeout(Duration::from_secs(10), endpoint.connect(tls.as_ref())).await.ok()?.ok()?;
            let greeting = is_http2.then(|| [PREFACE, &frame(SETTINGS, 0, 0, &[])].concat());
            for bytes in greeting.into_iter().chain((0..pieces).map(|index| self.piece(index))) {
                let write = async { stream.write_all(&bytes).await.and(stream.flush().await) };
                if !matches!(timeout(Duration::from_secs(2), write).await, Ok(Ok(()))) {
                    break;
                }
            }
            Some(stream)
        };
        stream::iter(0..connections).map(one).buffer_unordered(16).filter_map(std::future::ready).collect().await
    }

    /// How many connections, how many pieces on each, and whether they speak HTTP/2.
    fn shape(self) -> (usize, u32, bool) {
        match self {
            Self::UnreadAnswers(_) | Self::LargeHeaders | Self::CompressedHeaders => (5, 1000, true),
            Self::PinnedBuffers => (100, 100, true),
            Self::UnreadPipeline(_) => (400, 1, false),
            Self::UnfinishedHttp1Headers => (1500, 1, false),
            Self::UnfinishedHttp2Headers => (1500, 1, true),
            Self::UnfinishedBodies(_) => (24, 128, false),
            Self::UnfinishedMessages => (150, 15, true),
            Self::RapidResets => (4, 200, true),
            Self::IdleConnections => (4000, 0, true),
        }
    }

    fn piece(self, index: u32) -> Vec<u8> {
        let (id, post) = (2 * index + 1, || request_head("POST", "/token"));
        match self {
            Self::UnreadAnswers(path) => frame(HEADERS, END_HEADERS | END_STREAM, id, &request_head("GET", path)),
            Self::UnreadPipeline(path) => format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").repeat(200).into_bytes(),
            Self::LargeHeaders => {
                let field = field("x-padding", &"x".repeat(14 << 10));
                let rest = [0, 0, 0, END_HEADERS].map(|flags| frame(CONTINUATION, flags, id, &field));
                [frame(HEADERS, 0, id, &post()), rest.concat()].concat()
            }
            Self::CompressedHeaders => frame(HEADERS, END_HEADERS, id, &[post(), vec![COMMON_HEADER; 1000]].concat()),
            Self::PinnedBuffers => {
                // `GET`, `https`, and a `:path` of `/` that is added to the table. Then a frame of an unknown kind.
                let request = [0x82, 0x87, 0x44, 1, b'/'];
                [frame(HEADERS, END_HEADERS | END_STREAM, id, &request), frame(0xf0, 0, 0, &[0; 16_000])].concat()
            }
            Self::UnfinishedHttp1Headers => {
                format!("POST /token HTTP/1.1\r\nX: {}", "x".repeat(120 << 10)).into_bytes()
            }
            // 0x80 | 21 is an empty `age`, the smallest field there is.
            Self::UnfinishedHttp2Headers => frame(HEADERS, 0, id, &[post(), vec![0x80 | 21; 1800]].concat()),
            Self::UnfinishedBodies(path) if index == 0 => {
                let head = format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", 8 << 20);
                (head + &" ".repeat((64 << 10) - 1)).into_bytes()
            }
            Self::UnfinishedBodies(_) => vec![b' '; 64 << 10],
            Self::UnfinishedMessages => {
                let head = request_head("POST", "/v2.KeyManagementService/Decrypt");
                let start = frame(DATA, 0, id, &[&[0][..], &64_001_u32.to_be_bytes()].concat());
                [frame(HEADERS, END_HEADERS, id, &head), start, frame(DATA, 0, id, &[0; 16_000]).repeat(4)].concat()
            }
            Self::RapidResets => {
                let open_and_reset = |id: u32| {
                    [frame(HEADERS, END_HEADERS, id, &post()), frame(RST_STREAM, 0, id, &8_u32.to_be_bytes())].concat()
                };
                (0..100).flat_map(|stream| open_and_reset(200 * index + 2 * stream + 1)).collect()
            }
            Self::IdleConnections => Vec::new(),
        }
    }
}

impl Endpoint {
    /// The port of a URL or of an address.
    pub fn at(url: &str, ca_pem: Option<&str>, from: Ipv4Addr) -> Self {
        assert!(from.is_loopback());
        Self::Port { port: url.rsplit(':').next().unwrap().parse().unwrap(), ca_pem: ca_pem.map(String::from), from }
    }

    fn connector(&self, is_http2: bool) -> Option<TlsConnector> {
        let Self::Port { ca_pem: Some(pem), .. } = self else { return None };
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let mut config =
            builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![if is_http2 { b"h2".to_vec() } else { b"http/1.1".to_vec() }];
        Some(TlsConnector::from(Arc::new(config)))
    }

    async fn connect(&self, tls: Option<&TlsConnector>) -> io::Result<Box<dyn Stream>> {
        let (port, from) = match self {
            Self::Port { port, from, .. } => (*port, *from),
            Self::Socket(path) => return Ok(Box::new(UnixStream::connect(path).await?)),
        };
        let socket = TcpSocket::new_v4()?;
        // Small, so that what is not read stays with the listener.
        socket.set_recv_buffer_size(4096)?;
        socket.bind((from, 0).into())?;
        let stream = socket.connect((Ipv4Addr::LOCALHOST, port).into()).await?;
        stream.set_nodelay(true)?;
        Ok(match tls {
            Some(tls) => Box::new(tls.connect("localhost".try_into().unwrap(), stream).await?),
            None => Box::new(stream),
        })
    }
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn request_head(method: &str, path: &str) -> Vec<u8> {
    let fields = [(":method", method), (":scheme", "https"), (":authority", "a"), (":path", path)];
    fields.into_iter().flat_map(|(name, value)| field(name, value)).collect()
}

/// A header field in HPACK, with no compression.
fn field(name: &str, value: &str) -> Vec<u8> {
    let mut bytes = vec![0];
    for text in [name, value] {
        bytes.push(text.len().min(127) as u8);
        if let Some(mut rest) = text.len().checked_sub(127) {
            while rest >= 128 {
                bytes.push(rest as u8 | 128);
                rest >>= 7;
            }
            bytes.push(rest as u8);
        }
        bytes.extend(text.as_bytes());
    }
    bytes
}
