//! The gate's own credential at the apiserver.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use axum::body::Body;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use kube::{Config, client::ConfigExt};
use tokio::time::timeout;
use tower::{BoxError, Layer, ServiceExt, service_fn, util::BoxCloneSyncService};
use zeroize::Zeroizing;

use crate::{net::kubernetes, support::files};

pub const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// The library's errors are left out: they can quote what a plugin printed.
const PLUGIN_FAILED: &str = "the kubeconfig gives no credential: if it has an exec plugin, run that by hand to see why";

/// The settings as they are now, and a digest that changes when they or the files that they name do.
pub async fn read(kubeconfig: Option<&Path>) -> Result<(Config, Vec<u8>)> {
    let mut config = kubernetes::config(kubeconfig).await?;
    let user = &mut config.auth_info;
    ensure!(
        user.impersonate.is_none()
            && user.impersonate_uid.is_none()
            && user.impersonate_groups.as_ref().is_none_or(Vec::is_empty)
            && user.impersonate_user_extra.as_ref().is_none_or(|extra| extra.is_empty()),
        "the kubeconfig impersonates someone, and a request can impersonate only its caller: \
         remove as, as-uid, as-groups and as-user-extra from its user"
    );
    // Read here, because the library keeps a file's trailing newline, and takes up to a minute to see a new token.
    if let Some(path) = user.token_file.take() {
        user.token = Some(files::read_secret(Path::new(&path))?.as_str().into());
    }
    let pair = files::fingerprint(user.client_certificate.iter().chain(&user.client_key));
    let server = (&config.cluster_url, &config.proxy_url, &config.tls_server_name, config.accept_invalid_certs);
    // By way of a `Value`, whose keys are in order.
    let user = serde_json::to_value(&config.auth_info)?;
    let all = Zeroizing::new(format!("{server:?}{:?}{pair:?}{user}", config.root_cert));
    Ok((config, digest(&SHA256, all.as_bytes()).as_ref().to_vec()))
}

/// Gives the `Authorization` header, and renews an exec plugin's token as it nears its end. A certificate has none.
pub struct Credential(Option<BoxCloneSyncService<Request<Body>, Response<Option<HeaderValue>>, BoxError>>);

impl Credential {
    pub fn new(config: &Config) -> Result<Self> {
        // The library panics at a token that cannot be a header.
        let token = serde_json::to_value(&config.auth_info)?["token"].take();
        ensure!(
            HeaderValue::try_from(token.as_str().unwrap_or_default()).is_ok(),
            "the kubeconfig's token must be one line, with no newline at its end"
        );
        // The library gives its header only to a request, so it is handed one that goes nowhere.
        let take_header = service_fn(|mut request: Request<Body>| {
            std::future::ready(Ok::<_, BoxError>(Response::new(request.headers_mut().remove(AUTHORIZATION))))
        });
        let layer = config.auth_layer().map_err(|_| anyhow!(PLUGIN_FAILED))?;
        Ok(Self(layer.map(|layer| BoxCloneSyncService::new(layer.layer(take_header)))))
    }

    pub async fn header(&self) -> Result<Option<HeaderValue>> {
        let Some(service) = self.0.clone() else { return Ok(None) };
        let answer = timeout(PLUGIN_TIMEOUT, service.oneshot(Request::default())).await;
        answer.ok().and_then(Result::ok).map(Response::into_body).context(PLUGIN_FAILED)
    }
}
