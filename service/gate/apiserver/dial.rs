//! Opening a TLS connection to the apiserver, as the kubeconfig says to.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{HttpConnector, proxy::Tunnel},
    rt::TokioIo,
};
use kube::{Config, client::ConfigExt};
use percent_encoding::percent_decode_str;
use rustls::crypto::aws_lc_rs;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

pub const TIMEOUT: Duration = Duration::from_secs(10);

pub type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;
type Tcp = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;

/// One dialer that offers HTTP/2 as well, and one for HTTP/1.1 alone.
pub fn dialers(config: &Config) -> Result<(Dialer, Dialer)> {
    // It fails only if there is a default already.
    let _ = aws_lc_rs::default_provider().install_default();
    let tls = config.rustls_client_config().context("cannot use the kubeconfig's certificates")?;
    let name = config.tls_server_name.clone().map(TryInto::try_into).transpose();
    let name = name.context("the kubeconfig's tls-server-name is not a host name")?;
    let builder = || {
        let builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_only();
        match name.clone() {
            Some(name) => builder.with_server_name_resolver(FixedServerNameResolver::new(name)),
            None => builder,
        }
    };
    let tcp = tcp(config.proxy_url.as_ref())?;
    let both = builder().enable_all_versions().wrap_connector(tcp.clone());
    Ok((in_time(both), in_time(builder().enable_http1().wrap_connector(tcp))))
}

fn in_time(connector: HttpsConnector<Tcp>) -> Dialer {
    Dialer::new(connector.map_future(|dialing| async {
        tokio::time::timeout(TIMEOUT, dialing).await.map_err(|_| BoxError::from("no connection in 10 s"))?
    }))
}

fn tcp(proxy: Option<&Uri>) -> Result<Tcp> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_keepalive(Some(Duration::from_secs(30)));
    let Some(proxy) = proxy else {
        return Ok(Tcp::new(direct.map_err(BoxError::from)));
    };
    ensure!(
        proxy.scheme_str() == Some("http"),
        "the gate reaches an apiserver through an http:// proxy only: check proxy-url, HTTPS_PROXY and NO_PROXY"
    );
    let mut tunnel = Tunnel::new(proxy.clone(), direct);
    if let Some((login, _)) = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')) {
        let login = BASE64_STANDARD.encode(percent_decode_str(login).collect::<Vec<_>>());
        tunnel = tunnel.with_auth(HeaderValue::try_from(format!("Basic {login}"))?);
    }
    Ok(Tcp::new(tunnel.map_err(BoxError::from)))
}
