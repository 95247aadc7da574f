//! Opening a connection to the apiserver, as the kubeconfig says to.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::*;
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::Config;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use crate::infra::net::tls::{self, Authorities, Identity, Verify};

pub const TIMEOUT: Duration = Duration::from_secs(10);
/// Where a user names an apiserver's CA.
pub const CA_SETTING: &str = "the kubeconfig's certificate-authority";

pub type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<Stream>, BoxError>;
/// To the apiserver or to a proxy, which may speak TLS itself.
type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;
type Route = BoxCloneSyncService<Uri, Stream, BoxError>;

/// One dialer that offers HTTP/2 as well, and one for HTTP/1.1 alone.
pub fn dialers(config: &Config, identity: Option<&Identity>) -> Result<(Dialer, Dialer)> {
    let tls = tls::client_config(verify(config), identity)?;
    let name = config.tls_server_name.clone().map(ServerName::try_from).transpose().ok();
    let name = name.context("the kubeconfig's tls-server-name is not a host name: write it with no scheme or port")?;
    let builder = || {
        let builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        match name.clone() {
            Some(name) => builder.with_server_name_resolver(FixedServerNameResolver::new(name)),
            None => builder,
        }
    };
    let route = route(config)?;
    let both = builder().enable_all_versions().wrap_connector(route.clone());
    let [both, http1] = [both, builder().enable_http1().wrap_connector(route)].map(|connector| {
        Dialer::new(connector.map_future(|dialing| async {
            tokio::time::timeout(TIMEOUT, dialing).await.map_err(|_| BoxError::from("no connection in 10 s"))?
        }))
    });
    Ok((both, http1))
}

fn verify(config: &Config) -> Verify {
    match &config.root_cert {
        _ if config.accept_invalid_certs => Verify::Nothing,
        Some(all) => Verify::Fully(Authorities::new(all.iter().cloned().map(Into::into))),
        None => Verify::Fully(Authorities::of_system()),
    }
}

fn route(config: &Config) -> Result<Route> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_keepalive(Some(Duration::from_secs(30)));
    let Some(proxy) = &config.proxy_url else {
        return Ok(Route::new(direct.map_response(Stream::Http).map_err(BoxError::from)));
    };
    let login = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(login, _)| {
        let (name, password) = login.split_once(':').unwrap_or((login, ""));
        [name, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned())
    });
    if matches!(proxy.scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(proxy.clone(), direct);
        if let Some([name, password]) = login {
            socks = socks.with_auth(name, password);
        }
        return Ok(Route::new(socks.map_response(Stream::Http).map_err(BoxError::from)));
    }
    // As in Go, an https proxy is checked against the cluster's CAs.
    let tls: ClientConfig = tls::client_config(verify(config), None)?;
    let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
    let mut tunnel = Tunnel::new(proxy.clone(), to_proxy.wrap_connector(direct));
    if let Some(login) = login {
        tunnel = tunnel.with_auth(HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login.join(":"))))?);
    }
    Ok(Route::new(tunnel.map_err(BoxError::from)))
}
