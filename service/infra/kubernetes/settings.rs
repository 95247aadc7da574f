//! What a kubeconfig's cluster and user mean, by client-go's rules.

use std::{collections::HashMap, fs, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{AuthInfo, AuthProviderConfig, ExecAuthCluster, ExecConfig, ExecInteractiveMode},
};
use url::Url;
use zeroize::Zeroizing;

use super::{
    kubeconfig::{AuthProvider, Cluster, Exec, Selected, Text, User},
    proxy,
};
use crate::{
    domain::{
        certificates::{
            bundle,
            pem_file::{self, Purpose},
        },
        text::quoted,
    },
    infra::net::{outbound, tls},
};

const REDACTED: &str = "was left out by `kubectl config view`: write the kubeconfig again with --raw";

pub fn config(Selected { cluster, user, namespace }: Selected) -> Result<Config> {
    let url = server(cluster.server.0.as_deref().context("its cluster has no server")?)?;
    let mut config = Config::new(url.as_str().parse().map_err(|_| anyhow!("its server is not a valid URL"))?);
    config.default_namespace = namespace.unwrap_or(config.default_namespace);
    config.proxy_url = proxy::for_server(&url, cluster.proxy_url.0.as_deref())?;
    let impersonation = impersonation(&user)?;
    // Like kubectl, send no credential over the network in the clear.
    if url.scheme() == "http" && (!outbound::is_loopback(&url) || config.proxy_url.is_some()) {
        config.auth_info = impersonation;
        return Ok(config);
    }
    set_authorities(&mut config, &cluster)?;
    config.tls_server_name = cluster.tls_server_name.0.clone();
    config.auth_info = credential(user, impersonation, || cluster_for_plugin(&cluster, &config))?;
    Ok(config)
}

/// The content of a `-data` key. Go reads base64 that is wrapped.
pub fn decode(key: &str, text: &str) -> Result<Zeroizing<Vec<u8>>> {
    ensure!(!matches!(text, "DATA+OMITTED" | "REDACTED"), "{key} {REDACTED}");
    ensure!(!text.contains("-----BEGIN"), "{key} holds plain PEM: encode it with `base64 -w0`");
    let joined: Zeroizing<String> = Zeroizing::new(text.split_whitespace().collect());
    let decoded = BASE64_STANDARD.decode(joined.as_bytes()).map(Zeroizing::new);
    decoded.map_err(|_| anyhow!("{key} is not base64, or is cut short: encode the file again with `base64 -w0`"))
}

fn server(text: &str) -> Result<Url> {
    // kubectl takes a bare host:port for plain HTTP, which is hardly ever meant.
    let url = Url::parse(text).ok().filter(|url| url.has_host() && matches!(url.scheme(), "http" | "https"));
    let mut url = url.context("its server is not a URL: write it with its scheme, like https://host:6443")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "its server's URL holds a user name or a password: move them to the user's username and password"
    );
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

fn set_authorities(config: &mut Config, cluster: &Cluster) -> Result<()> {
    const DATA: &str = "certificate-authority-data";
    let certificates = match (&cluster.certificate_authority_data.0, &cluster.certificate_authority.0) {
        (Some(data), _) => {
            let file = pem_file::authorities(&decode(DATA, data)?, Purpose::Server);
            Some(file.map_err(|why| anyhow!("{DATA} {why}"))?.certificates)
        }
        (None, Some(path)) => {
            // A pipe cannot be read again.
            config.root_cert_file = fs::metadata(path).is_ok_and(|file| file.is_file()).then(|| path.into());
            Some(tls::certificates(Path::new(path)).context("certificate-authority")?)
        }
        (None, None) => None,
    };
    config.root_cert = certificates.map(|all| all.iter().map(|certificate| certificate.to_vec()).collect());
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    ensure!(
        !(config.accept_invalid_certs && config.root_cert.is_some()),
        "its cluster has both a certificate-authority and insecure-skip-tls-verify, which would ignore it: remove one"
    );
    Ok(())
}

fn impersonation(user: &User) -> Result<AuthInfo> {
    let groups = user.as_groups.clone().filter(|groups| !groups.is_empty());
    let extra = user.as_user_extra.clone().filter(|extra| !extra.is_empty());
    ensure!(
        user.r#as.0.is_some() || (user.as_uid.0.is_none() && groups.is_none() && extra.is_none()),
        "the kubeconfig impersonates no user, and yet has as-uid, as-groups or as-user-extra: remove them, or add `as`"
    );
    Ok(AuthInfo {
        impersonate: user.r#as.0.clone(),
        impersonate_uid: user.as_uid.0.clone(),
        impersonate_groups: groups,
        impersonate_user_extra: extra,
        ..AuthInfo::default()
    })
}

fn credential(user: User, rest: AuthInfo, cluster: impl FnOnce() -> ExecAuthCluster) -> Result<AuthInfo> {
    let has_token = user.token.0.is_some() || user.token_file.0.is_some();
    let has_password = user.username.0.is_some() || user.password.0.is_some();
    let has_certificate = user.client_certificate.0.is_some() || user.client_certificate_data.0.is_some();
    ensure!(!(has_token && has_password), "its user has both a token and a username or password: keep one");
    ensure!(user.exec.is_none() || user.auth_provider.is_none(), "its user has both exec and auth-provider: keep one");
    ensure!(user.token.0.as_deref() != Some("REDACTED"), "its token {REDACTED}");
    // kubectl uses a plugin or a provider only for want of a token or a password, and a plugin of a certificate too.
    let exec = user.exec.filter(|_| !has_token && !has_password && !has_certificate);
    let auth_provider = user.auth_provider.filter(|_| !has_token && !has_password);
    Ok(AuthInfo {
        token: user.token.0.map(Into::into),
        token_file: user.token_file.0,
        username: user.username.0,
        password: user.password.0.map(Into::into),
        client_certificate: user.client_certificate.0,
        client_certificate_data: user.client_certificate_data.0,
        client_key: user.client_key.0,
        client_key_data: user.client_key_data.0.map(Into::into),
        exec: exec.map(|exec| plugin(exec, cluster)).transpose()?,
        auth_provider: auth_provider.map(provider).transpose()?,
        ..rest
    })
}

fn plugin(exec: Exec, cluster: impl FnOnce() -> ExecAuthCluster) -> Result<ExecConfig> {
    let interactive_mode = match exec.interactive_mode.0.as_deref() {
        None | Some("IfAvailable") => ExecInteractiveMode::IfAvailable,
        Some("Never") => ExecInteractiveMode::Never,
        Some("Always") => ExecInteractiveMode::Always,
        Some(other) => {
            bail!("its exec plugin's interactiveMode is {}: use Never, IfAvailable or Always", quoted(other))
        }
    };
    let provide_cluster_info = exec.provide_cluster_info == Some(true);
    Ok(ExecConfig {
        api_version: exec.api_version.0,
        command: Some(exec.command.0.context("its exec plugin has no command")?),
        args: Some(exec.args.into_iter().map(|argument| argument.0.unwrap_or_default()).collect()),
        env: Some(exec.env.into_iter().map(strings).collect()),
        install_hint: exec.install_hint.0,
        interactive_mode: Some(interactive_mode),
        provide_cluster_info,
        cluster: provide_cluster_info.then(cluster),
        ..ExecConfig::default()
    })
}

fn cluster_for_plugin(cluster: &Cluster, config: &Config) -> ExecAuthCluster {
    let extension = cluster.extensions.iter().find(|each| each["name"] == "client.authentication.k8s.io/exec");
    ExecAuthCluster {
        server: cluster.server.0.clone(),
        insecure_skip_tls_verify: cluster.insecure_skip_tls_verify,
        certificate_authority_data: config.root_cert.as_ref().map(|all| bundle::to_pem(all).into_bytes()),
        proxy_url: cluster.proxy_url.0.clone(),
        tls_server_name: cluster.tls_server_name.0.clone(),
        config: extension.map(|extension| extension["extension"].clone()),
    }
}

fn provider(provider: AuthProvider) -> Result<AuthProviderConfig> {
    let (name, config) = (provider.name.0.unwrap_or_default(), strings(provider.config.unwrap_or_default()));
    let has = |key: &str| config.get(key).is_some_and(|value| !value.is_empty());
    let (is_usable, plugin) = match name.as_str() {
        "oidc" => (has("id-token"), "kubelogin"),
        "gcp" => (has("id-token") || has("access-token") || has("cmd-path"), "gke-gcloud-auth-plugin"),
        _ => (false, "kubelogin"),
    };
    ensure!(is_usable, "its auth-provider {} cannot be used: use an exec plugin, such as {plugin}", quoted(&name));
    Ok(AuthProviderConfig { name, config, other: Default::default() })
}

fn strings(map: HashMap<String, Text>) -> HashMap<String, String> {
    map.into_iter().map(|(key, value)| (key, value.0.unwrap_or_default())).collect()
}
