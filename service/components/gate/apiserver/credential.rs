//! The gate's own credential at the apiserver.

use std::path::Path;

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use kube::Config;
use zeroize::Zeroizing;

use crate::infra::{files, kubernetes};

/// The settings as they are now, and a digest that changes when they or the files that they name do.
pub async fn read(kubeconfig: Option<&Path>) -> Result<(Config, Vec<u8>)> {
    let config = kubernetes::config(kubeconfig).await?;
    let user = &config.auth_info;
    ensure!(
        user.impersonate.is_none()
            && user.impersonate_uid.is_none()
            && user.impersonate_groups.as_ref().is_none_or(Vec::is_empty)
            && user.impersonate_user_extra.as_ref().is_none_or(|extra| extra.is_empty()),
        "the kubeconfig impersonates someone, and a request can impersonate only its caller: \
         remove as, as-uid, as-groups and as-user-extra from its user"
    );
    let named =
        files::fingerprint([&user.token_file, &user.client_certificate, &user.client_key].into_iter().flatten());
    let server = (&config.cluster_url, &config.proxy_url, &config.tls_server_name, config.accept_invalid_certs);
    // A `Value` has its keys in order, so the same settings always give the same digest.
    let user = serde_json::to_value(&config.auth_info)?;
    let all = Zeroizing::new(format!("{server:?}{:?}{named:?}{user}", config.root_cert));
    Ok((config, digest(&SHA256, all.as_bytes()).as_ref().to_vec()))
}
