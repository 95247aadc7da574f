//! What carries a `kube::Client`'s requests. kube's own would bring another verifier, and other rules for credentials.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use http::{Request, Response, StatusCode, header::AUTHORIZATION};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder, retry::RetryLayer, service_fn};

use super::{
    credential::{Credential, Shown},
    dial::{self, Dialer},
};
use crate::infra::net::tls::{self, Identity};

/// A controller can outlive its cluster's CA.
const REREAD_CA_AFTER: Duration = Duration::from_secs(10);

struct Transport {
    credential: Arc<Credential>,
    connections: Mutex<Connections>,
}

/// A connection keeps the certificates that it was opened with, so all are replaced when those change.
struct Connections {
    http: Client<Dialer, Body>,
    config: Config,
    ca_read: Instant,
    identity: Option<Identity>,
}

pub fn client(config: Config, credential: Arc<Credential>) -> Result<kube::Client> {
    let headers = config.extra_headers_layer();
    let headers =
        headers.map_err(|_| anyhow::anyhow!("the names that the kubeconfig impersonates must be one line"))?;
    let retry = config.default_retry.then(|| RetryLayer::new(RetryPolicy::server_retry()));
    let (base, namespace) = (config.base_uri_layer(), config.default_namespace.clone());
    let connections = Connections { http: http(&config, None)?, config, ca_read: Instant::now(), identity: None };
    let transport = Arc::new(Transport { credential, connections: Mutex::new(connections) });
    let send = service_fn(move |request: Request<Body>| Arc::clone(&transport).send(request));
    let service = ServiceBuilder::new().layer(base).option_layer(retry).layer(headers).service(send);
    Ok(kube::Client::new(service, namespace))
}

impl Transport {
    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let shown = self.credential.current().await?;
        if let Some(value) = &shown.authorization {
            request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| value.clone());
        }
        let http = self.connections.lock().suited_to(&shown)?;
        let response = http.request(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.credential.refused();
        }
        Ok(response)
    }
}

impl Connections {
    fn suited_to(&mut self, shown: &Shown) -> Result<Client<Dialer, Body>> {
        let [ours, wanted] = [&self.identity, &shown.identity].map(|each| each.as_ref().map(Identity::certificates));
        let has_new_identity = ours != wanted;
        if self.reread_ca() || has_new_identity {
            self.http = http(&self.config, shown.identity.as_ref())?;
            self.identity = shown.identity.clone();
        }
        Ok(self.http.clone())
    }

    /// Whether the CA file has changed. One that cannot be read leaves the last good CAs in use.
    fn reread_ca(&mut self) -> bool {
        let Some(path) = self.config.root_cert_file.as_ref().filter(|_| self.ca_read.elapsed() > REREAD_CA_AFTER)
        else {
            return false;
        };
        self.ca_read = Instant::now();
        let Ok(all) = tls::certificates(path) else { return false };
        let all: Vec<_> = all.iter().map(|certificate| certificate.to_vec()).collect();
        self.config.root_cert.replace(all.clone()) != Some(all)
    }
}

fn http(config: &Config, identity: Option<&Identity>) -> Result<Client<Dialer, Body>> {
    let (_, http1) = dial::dialers(config, identity)?;
    Ok(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(http1))
}
