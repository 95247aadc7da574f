//! What every plan starts from: the config, the cluster's entry in it, and the way to Brevet.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use url::Url;
use zeroize::Zeroizing;

use super::{
    Options,
    plan::{Plan, mounted, shell},
};
use crate::{
    config::{
        Config, Reach,
        file::{ClusterEntry, ConfigFile},
        unknown,
    },
    net::{outbound, tls},
    support::{files, yaml},
};

pub struct Site<'a> {
    pub options: &'a Options,
    pub config: Config,
    /// The config as written, for what compiling it leaves out.
    pub file: ConfigFile,
    /// With `--mode`, the config need not have it yet: then these are the defaults.
    pub cluster: ClusterEntry,
    pub brevet: Endpoint,
    pub apiserver: Option<Endpoint>,
}

pub struct Endpoint {
    url: Url,
    /// In PEM. Without it, the system's CAs are trusted.
    pub ca: Option<String>,
}

/// The credentials that a cluster's webhooks demand, as paths for whoever will show them.
#[derive(Default)]
pub struct Caller {
    pub token_file: Option<String>,
    pub pair: Option<(String, String)>,
}

impl<'a> Site<'a> {
    pub fn load(options: &'a Options) -> Result<Self> {
        options.check()?;
        let (path, name) = (&options.config, &options.cluster);
        let config = Config::load(path, Reach::ConfigOnly)?;
        ensure!(path.is_file(), "--config is read more than once, so it must be a file and not a pipe");
        let file: ConfigFile = yaml::load(path)?;
        let cluster = match file.clusters.iter().find(|entry| entry.name == *name) {
            Some(entry) => entry.clone(),
            None if options.mode.is_some() => serde_json::from_value(json!({"name": name}))?,
            None => {
                let known = file.clusters.iter().map(|entry| entry.name.as_str());
                return Err(anyhow!(
                    "{}\nadd it under `clusters` first, or use --mode",
                    unknown("cluster", name, known)
                ));
            }
        };
        let brevet = match &options.server {
            Some(url) => Endpoint::load(url, options.ca_file.as_deref()).context("cannot use --server or --ca-file"),
            None => Endpoint::load(&file.issuer, options.ca_file.as_deref())
                .context("cannot use --ca-file, or the config's issuer in place of --server"),
        }?;
        let apiserver = options.apiserver.as_ref().map(|url| Endpoint::load(url, options.apiserver_ca_file.as_deref()));
        let apiserver = apiserver.transpose().context("cannot use --apiserver or its CA")?;
        ensure!(
            apiserver.as_ref().is_none_or(Endpoint::is_tls),
            "--apiserver must be https: over http no token is sent"
        );
        Ok(Self { options, config, file, cluster, brevet, apiserver })
    }

    /// Puts the caller token among the mounted files, and asks for the certificate to be put there.
    pub fn caller(&self, plan: &mut Plan) -> Result<Caller> {
        let (options, mut caller) = (self.options, Caller::default());
        if let Some(named) = &self.cluster.caller_token_file {
            let beside_config = options.config.parent().unwrap_or(Path::new("")).join(named);
            let token = first_token(options.caller_token_file.as_ref().unwrap_or(&beside_config))
                .context("the cluster has a callerTokenFile; --caller-token-file names a copy of it")?;
            plan.secret(&mounted("caller.token"), "what Brevet knows this cluster by", &token);
            caller.token_file = Some(options.mounted("caller.token"));
        } else {
            ensure!(
                options.caller_token_file.is_none(),
                "the cluster has no callerTokenFile: drop --caller-token-file"
            );
        }
        if self.cluster.caller_ca_file.is_some() {
            let [cert, key] = ["caller.crt", "caller.key"].map(|name| plan.path(&mounted(name)));
            plan.step(
                format!(
                    "Get a client certificate from the cluster's callerCaFile. Save it as {cert}, and its key as {key}."
                ),
                [],
            );
            caller.pair = Some((options.mounted("caller.crt"), options.mounted("caller.key")));
        }
        Ok(caller)
    }

    /// The command that tests the result. Words in capitals are the reader's to fill in.
    pub fn doctor(&self, target: &str, jwt: &str) -> String {
        let options = self.options;
        let mut words = vec!["brevet doctor --server".to_owned(), shell(self.brevet.url())];
        words.extend(options.ca_file.iter().map(|path| format!("--ca-file {}", shell(path))));
        words.push(format!("--target {target} --from-file {jwt} --kubeconfig ADMIN_KUBECONFIG"));
        words.extend(self.apiserver.iter().map(|apiserver| format!("--apiserver {}", shell(apiserver.url()))));
        words.extend(options.apiserver_ca_file.iter().map(|path| format!("--apiserver-ca-file {}", shell(path))));
        words.join(" ")
    }
}

impl Endpoint {
    pub fn new(url: &str, ca: Option<String>) -> Result<Self> {
        let url = outbound::secure_url(url.trim())?;
        ensure!(url.query().is_none() && url.fragment().is_none(), "the URL must end before any '?' or '#'");
        Ok(Self { ca: ca.filter(|_| url.scheme() == "https"), url })
    }

    /// With no `/` at its end.
    pub fn url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub fn is_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// The name under which the admission plugin looks for this server's credentials.
    pub fn host_and_port(&self) -> String {
        format!("{}:{}", self.url.host_str().unwrap_or_default(), self.url.port_or_known_default().unwrap_or(443))
    }

    /// Says what may keep an apiserver from Brevet, which it would show only as a 401.
    pub fn warn_if_out_of_reach(&self, plan: &mut Plan) {
        let (url, host) = (self.url(), self.url.host_str().unwrap_or_default());
        if outbound::is_loopback(&self.url) {
            plan.warn(format!("{url} works only for an apiserver on Brevet's own machine; --server names another URL"));
        } else if host.ends_with(".svc") || host.ends_with(".cluster.local") {
            plan.warn(format!("an apiserver on the host's network cannot resolve {host}; --server names another URL"));
        }
        if self.is_tls() && self.ca.is_none() {
            plan.warn("with no --ca-file, the apiserver's own system CAs must cover Brevet's certificate");
        }
    }

    /// Only the certificates are copied: a key in the same file must not end up in a manifest.
    fn load(url: &str, ca_file: Option<&Path>) -> Result<Self> {
        let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let encode = |der: &[u8]| pem::encode_config(&pem::Pem::new("CERTIFICATE", der), style);
        let roots = ca_file.map(tls::certificates).transpose()?;
        Self::new(url, roots.map(|roots| roots.iter().map(|der| encode(der)).collect()))
    }
}

impl Caller {
    pub fn is_demanded(&self) -> bool {
        self.token_file.is_some() || self.pair.is_some()
    }

    /// A kubeconfig's `user`. It names files, which client-go reads again, so they rotate with no restart.
    pub fn user(&self) -> Value {
        let (cert, key) = self.pair.clone().unzip();
        json!({"tokenFile": self.token_file, "client-certificate": cert, "client-key": key})
    }
}

fn first_token(path: &Path) -> Result<Zeroizing<String>> {
    let text = files::read_secret(path)?;
    let token = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    let token = token.filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
    Ok(token.with_context(|| format!("{} must hold one token a line", files::shown(path)))?.to_owned().into())
}
