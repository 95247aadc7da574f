//! Running a kubeconfig's exec plugin. Messages never quote its arguments or its output, since either may hold a secret.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command, time::timeout};
use zeroize::Zeroizing;

use crate::{
    domain::{
        text::{printable, quoted},
        time::Span,
    },
    infra::{net::tls::Identity, yaml},
};

pub const TIMEOUT: Duration = Duration::from_secs(30);
/// Time for a person to log in.
const INTERACTIVE_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const LARGEST_OUTPUT: u64 = 1 << 20;

/// A token, a certificate or both.
pub struct Issued {
    pub token: Option<Zeroizing<String>>,
    pub identity: Option<Identity>,
    pub expires: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Output {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

pub async fn run(plugin: &ExecConfig) -> Result<Issued> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let issued = async { parse(&output(program, plugin).await?) };
    issued.await.with_context(|| format!("the kubeconfig's exec plugin {}", quoted(program)))
}

async fn output(program: &str, plugin: &ExecConfig) -> Result<Zeroizing<Vec<u8>>> {
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    ensure!(
        is_interactive || plugin.interactive_mode != Some(ExecInteractiveMode::Always),
        "its interactiveMode is Always, and there is no terminal: use IfAvailable, or another credential"
    );
    let mut request = json!({
        "apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive},
    });
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = serde_json::to_value(cluster)?;
    }
    let variables = plugin.env.iter().flatten();
    let variables =
        variables.filter_map(|each| Some((each.get("name")?, each.get("value").map_or("", String::as_str))));
    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().map_err(|error| {
        let fix = plugin.install_hint.as_deref().unwrap_or("install it, or correct the command");
        anyhow!("it cannot be started: {error}; {}", printable(&fix.split_whitespace().collect::<Vec<_>>().join(" ")))
    })?;
    let mut stdout = child.stdout.take().context("it has no output")?.take(LARGEST_OUTPUT);
    let finish = async {
        let mut bytes = Zeroizing::new(Vec::new());
        stdout.read_to_end(&mut bytes).await.context("its output cannot be read")?;
        ensure!(stdout.limit() > 0, "it printed over 1 MiB");
        let status = child.wait().await.context("it cannot be waited for")?;
        ensure!(status.success(), "it failed ({status}): run it by hand to see why");
        Ok(bytes)
    };
    let limit = if is_interactive { INTERACTIVE_TIMEOUT } else { TIMEOUT };
    timeout(limit, finish).await.ok().with_context(|| format!("it gave no credential in {}", Span(limit)))?
}

fn parse(output: &[u8]) -> Result<Issued> {
    let parsed = serde_json::from_slice::<Output>(output).ok().or_else(|| yaml::parse(output).ok());
    let status = parsed.context("it must print an ExecCredential with a status, and nothing else")?.status;
    let [token, certificate, key] = [status.token, status.client_certificate_data, status.client_key_data]
        .map(|field| field.filter(|text| !text.is_empty()).map(Zeroizing::new));
    ensure!(certificate.is_some() == key.is_some(), "it gave only one of a certificate and its key");
    ensure!(token.is_some() || key.is_some(), "it gave neither a token nor a certificate");
    let identity = certificate.zip(key).map(|(certificate, key)| {
        Identity::from_pem(("clientCertificateData", certificate.as_bytes()), ("clientKeyData", key.as_bytes()))
    });
    let expires = status.expiration_timestamp.map(|text| text.parse::<Timestamp>()).transpose().ok();
    let expires = expires.context("its expirationTimestamp is not a time like 2030-01-02T03:04:05Z")?;
    Ok(Issued { token, identity: identity.transpose()?, expires })
}
