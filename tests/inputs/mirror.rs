//! A TLS server that says what it was sent, so that Brevet and kubectl can be compared.

use std::{convert::Infallible, path::Path, sync::Arc};

use ::brevet::infra::net::tls;
use axum::{Json, response::IntoResponse};
use http::{Request, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_rustls::TlsAcceptor;

use crate::harness::{Folder, Process, eventually, run, tool};

/// Refuses every request, with a message like `seen by NAME at /prefix: Bearer a, cert b, as c;`.
pub struct Mirror {
    pub port: u16,
    server: JoinHandle<()>,
}

impl Mirror {
    /// Serves `NAME.crt` and `NAME.key` from the folder.
    pub async fn start(folder: &Folder, name: &str) -> Self {
        Self::at("127.0.0.1:0", folder, name).await
    }

    pub async fn at(address: &str, folder: &Folder, name: &str) -> Self {
        let [cert, key] = ["crt", "key"].map(|end| folder.path(&format!("{name}.{end}")));
        let mut config = Arc::unwrap_or_clone(tls::server_config(Path::new(&cert), Path::new(&key), true).unwrap());
        config.alpn_protocols.clear();
        let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind(address).await.unwrap());
        let (port, name) = (listener.local_addr().unwrap().port(), name.to_owned());
        let server = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (handshake, name) = (acceptor.accept(socket), name.clone());
                tokio::spawn(async move {
                    let Ok(stream) = handshake.await else { return };
                    let client = stream.get_ref().1.peer_certificates().map(|chain| {
                        let (_, certificate) = x509_parser::parse_x509_certificate(&chain[0]).unwrap();
                        format!("cert {}", certificate.subject())
                    });
                    let service = service_fn(|request: Request<Incoming>| {
                        std::future::ready(Ok::<_, Infallible>(reflect(&name, client.clone(), &request)))
                    });
                    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
                });
            }
        });
        Self { port, server }
    }

    pub fn url(&self) -> String {
        format!("https://localhost:{}", self.port)
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn reflect(name: &str, client: Option<String>, request: &Request<Incoming>) -> axum::response::Response {
    let mut sent: Vec<_> = client.into_iter().collect();
    for (header, word) in [
        ("authorization", ""),
        ("impersonate-user", "as "),
        ("impersonate-uid", "uid "),
        ("impersonate-group", "in "),
        ("impersonate-extra-a%2fb", "with "),
    ] {
        sent.extend(request.headers().get_all(header).iter().map(|value| format!("{word}{}", value.to_str().unwrap())));
    }
    let prefix = request.uri().path().split("/api").next().unwrap().trim_end_matches("/version");
    let message = format!("seen by {name} at {prefix}/: {};", sent.join(", "));
    let status = json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 403, "reason": "Forbidden",
        "message": message, "error_description": message,
    });
    (StatusCode::FORBIDDEN, Json(status)).into_response()
}

/// A folder with all that `certificates.sh` makes.
pub async fn certificates() -> Folder {
    let folder = Folder::default();
    run(tool("sh").args(["-c", include_str!("certificates.sh")]).current_dir(folder.root())).await.ok();
    folder
}

/// What a command has said once it has said these words, or has ended. It must be fit for a user.
pub async fn said(mut process: Process, words: &str) -> String {
    let text = eventually(words, async || {
        let has_ended = !process.is_running();
        Some(process.stderr()).filter(|text| has_ended || text.contains(words))
    });
    let text = text.await;
    for debug in ["OtherError", "invalid peer certificate", "Error(", "Some(", "panicked", "hunter2"] {
        assert!(!text.contains(debug), "{text}");
    }
    text
}
