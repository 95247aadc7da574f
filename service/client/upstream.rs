//! A server as one cluster's gate or follower calls it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use url::Url;

use super::Client;
use crate::{
    domain::targets,
    infra::{
        files::{self, shown},
        net::{outbound, tls},
    },
};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The cluster's own credentials.
#[derive(Clone, clap::Args)]
pub struct CallerArgs {
    /// The token to show to Brevet: one of the cluster's callerTokenFile, or of its followerTokenHashes
    #[arg(long, value_name = "FILE")]
    caller_token_file: Option<PathBuf>,
    /// The certificate to show to Brevet, if the cluster has a callerCaFile
    #[arg(long, value_name = "FILE", requires = "caller_key_file")]
    caller_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "caller_cert_file")]
    caller_key_file: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Upstream {
    pub url: Url,
    pub cluster: String,
    ca_file: Option<PathBuf>,
    caller: CallerArgs,
}

impl Upstream {
    pub fn new(url: &str, ca_file: Option<PathBuf>, cluster: String, caller: CallerArgs) -> Result<Self> {
        targets::check_cluster(&cluster).context("cannot use --cluster")?;
        Ok(Self { url: Client::new(url, ca_file.clone())?.url().parse()?, cluster, ca_file, caller })
    }

    /// The URL of one of the cluster's routes, such as `feed`.
    pub fn route(&self, last: &str) -> String {
        format!("{}/clusters/{}/{last}", self.url.as_str().trim_end_matches('/'), self.cluster)
    }

    pub fn has_credential(&self) -> bool {
        self.caller.caller_token_file.is_some() || self.caller.caller_cert_file.is_some()
    }

    /// Changes with any of the files.
    pub fn fingerprint(&self) -> Vec<u8> {
        let CallerArgs { caller_token_file, caller_cert_file, caller_key_file } = &self.caller;
        files::fingerprint([&self.ca_file, caller_token_file, caller_cert_file, caller_key_file].into_iter().flatten())
    }

    /// A client with connections of its own, which shows the credentials as they are in their files now.
    pub fn http(&self) -> Result<reqwest::Client> {
        self.builder()?.build().context("cannot set up the client for Brevet")
    }

    /// The same, for answers that last this long. The pool counts an HTTP/2 connection as idle from the start of its
    /// last request, so with its usual limit every request would need a new TLS handshake.
    pub(super) fn http_for_streams(&self, longest: Duration) -> Result<reqwest::Client> {
        self.builder()?
            .timeout(longest)
            .pool_idle_timeout(longest)
            .build()
            .context("cannot set up the client for Brevet")
    }

    fn builder(&self) -> Result<reqwest::ClientBuilder> {
        let pair = self.caller.caller_cert_file.as_ref().zip(self.caller.caller_key_file.as_ref());
        let identity = pair.map(|(cert, key)| tls::Identity::from_files(cert, key)).transpose()?;
        let mut builder = outbound::builder_as(&self.url, self.ca_file.as_deref(), identity.as_ref())?.timeout(TIMEOUT);
        if let Some(path) = &self.caller.caller_token_file {
            let mut bearer = HeaderValue::try_from(format!("Bearer {}", *files::read_secret(path)?))
                .map_err(|_| anyhow!("{} must hold one token on one line", shown(path)))?;
            bearer.set_sensitive(true);
            builder = builder.default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]));
        }
        Ok(builder)
    }

    /// For exchanges.
    pub(super) fn client(&self) -> Result<Client> {
        Client::new(self.url.as_str(), self.ca_file.clone())
    }
}
