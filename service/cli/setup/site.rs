//! What every plan starts from: the config, the cluster's entry in it, and Brevet's URL and CA.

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
    domain::certificates::bundle,
    infra::{
        files,
        net::{outbound, tls},
    },
    server::config::{
        Config, FilesToRead,
        file::{ClusterEntry, ConfigFile},
        fleet::Mode,
        members::PROJECTOR_SUBJECT,
        unknown,
    },
};

pub struct Site<'a> {
    pub options: &'a Options,
    pub config: Config,
    /// The config as one file, for the settings that the compiled `config` does not keep.
    pub file: ConfigFile,
    /// The cluster's entry. With `--mode` the config need not have one yet, and then this holds the defaults.
    pub cluster: ClusterEntry,
    pub brevet: Endpoint,
    pub apiserver: Option<Endpoint>,
}

pub struct Endpoint {
    url: Url,
    /// In PEM. Without it, the system's CAs are trusted.
    pub ca: Option<String>,
}

/// The credentials that a cluster's webhooks demand, as the paths at which the apiserver or the gate will read them.
#[derive(Default)]
pub struct Caller {
    pub token_file: Option<String>,
    pub pair: Option<(String, String)>,
}

impl<'a> Site<'a> {
    pub fn load(options: &'a Options) -> Result<Self> {
        options.check()?;
        let (path, name) = (&options.config, &options.cluster);
        let (config, file) = Config::load_expanded(path, FilesToRead::ConfigOnly)?;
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

    /// The trust and the subject that the config names for this member's projector, unless the flags name another.
    pub fn known_projector(&self) -> Option<(&str, &str)> {
        let (options, members) = (self.options, &self.config.members);
        let mode = if options.mode? == super::Mode::Push { Mode::Push } else { Mode::Pull };
        let (control_plane, trust, subject) = match members.named(&options.cluster) {
            Some(member) if member.mode == mode => (&member.control_plane, &member.trust, &member.subject),
            _ => {
                let karmada = members.karmada.as_ref().filter(|_| mode == Mode::Push)?;
                karmada.projector.as_ref().map(|projector| (&karmada.cluster, &projector.trust, &projector.subject))?
            }
        };
        let agrees = |flag: &Option<String>, known: &String| flag.as_ref().is_none_or(|given| given == known);
        (agrees(&options.control_plane, control_plane) && agrees(&options.trust, trust)).then_some((trust, subject))
    }

    /// The `sub` of the projector's company JWT.
    pub fn projector_subject(&self) -> &str {
        let flag = self.options.projector_subject.as_str();
        self.known_projector().filter(|_| flag == PROJECTOR_SUBJECT).map_or(flag, |(_, subject)| subject)
    }

    /// Puts the caller token among the mounted files, and asks for the certificate to be put there.
    pub fn caller(&self, plan: &mut Plan) -> Result<Caller> {
        let (options, mut caller) = (self.options, Caller::default());
        if let Some(named) = &self.cluster.caller_token_file {
            let token = first_token(options.caller_token_file.as_ref().unwrap_or(named))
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

    /// Warns of what may stop an apiserver from reaching Brevet. The apiserver's clients would see only a 401.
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
        let roots = ca_file.map(tls::certificates).transpose()?;
        Self::new(url, roots.map(bundle::to_pem))
    }
}

impl Caller {
    pub fn is_demanded(&self) -> bool {
        self.token_file.is_some() || self.pair.is_some()
    }

    /// For the gate or a follower.
    pub fn flags(&self) -> Vec<(&'static str, String)> {
        let pair = self
            .pair
            .clone()
            .into_iter()
            .flat_map(|(cert, key)| [("caller-cert-file", cert), ("caller-key-file", key)]);
        self.token_file.clone().map(|path| ("caller-token-file", path)).into_iter().chain(pair).collect()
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
