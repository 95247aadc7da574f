//! Getting one certificate into its folder, and doing so again before it ends.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use rcgen::KeyPair;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{filing, folder::Folder};
use crate::{
    client::renewal::{self, Lease, Renewable},
    domain::{
        certificates::{
            bundle::{self, Bundle},
            order::Order,
        },
        time::{Span, rfc3339},
    },
    infra::{clock, kubernetes, net::tls, observe::ops},
};

pub struct Renewer {
    pub order: Order,
    pub folder: Folder,
    pub kubeconfig: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub timeout: Span,
    pub keep_key: bool,
}

impl Renewer {
    /// Makes a key, has it certified and writes the files. Returns when the certificate ends.
    pub async fn once(&self) -> Result<i64> {
        // Read anew each time: the kubeconfig may name the very certificate that is being renewed.
        let config = kubernetes::config(self.kubeconfig.as_deref()).await?;
        let given = self.ca_file.as_deref().map(tls::certificates).transpose()?.map(bundle::to_pem);
        let cluster = match &config.root_cert_file {
            Some(file) => bundle::to_pem(tls::certificates(file)?),
            None => bundle::to_pem(config.root_cert.iter().flatten()),
        };
        let client = kubernetes::signed_in(config).await?;

        let kept = self.keep_key.then(|| self.folder.key()).flatten();
        let (new_key, key) = (kept.is_none(), kept.map_or_else(KeyPair::generate, Ok)?);
        let answer = filing::obtain(client, self.order.spec(&key)?, self.timeout).await?;
        let mut bundle = Bundle::new(&key, &answer, clock::now())?;
        if let Some(given) = given {
            bundle.authorities = given;
        } else if self.order.signer.starts_with("kubernetes.io/") {
            bundle.authorities = cluster;
        }
        ensure!(!bundle.authorities.is_empty(), "neither the signer nor the kubeconfig gives its CA: pass --ca-file");
        self.folder.write(&bundle)?;
        tracing::info!(expires = %rfc3339(bundle.not_after), new_key, "wrote the certificate");
        Ok(bundle.not_after)
    }

    /// Renews at the start, when it is due, and on SIGHUP, until `stop`.
    pub async fn watch(self, ops_listen: Option<SocketAddr>, stop: &CancellationToken) -> Result<()> {
        let mut hangup = signal(SignalKind::hangup()).context("cannot listen for SIGHUP")?;
        let mut watched = Watched { renewer: self, expiry: Gauge::default(), failures: Counter::default() };
        watched.expiry.set(watched.renewer.folder.not_after().unwrap_or_default());
        if let Some(address) = ops_listen {
            ops::spawn(address, watched.routes()).await?;
        }
        loop {
            // The certificate in the folder may have been requested with other flags, so it is renewed at once. The
            // lease is made 99% used: it is due now, and still reports the true time left.
            let held = watched.renewer.folder.not_after().map(left).map(|left| Lease::aged(left * 100, left * 99));
            tokio::select! {
                () = renewal::keep_fresh(&mut watched, held, stop) => return Ok(()),
                _ = hangup.recv() => tracing::info!("renewing now, on SIGHUP"),
            }
        }
    }
}

struct Watched {
    renewer: Renewer,
    expiry: Gauge,
    failures: Counter,
}

impl Watched {
    fn routes(&self) -> axum::Router {
        let (mut registry, expiry) = (ops::registry(), self.expiry.clone());
        registry.register("cert_expiry_timestamp_seconds", "When the certificate ends; 0 for none", expiry.clone());
        registry.register("cert_renewal_failures", "Renewals that failed", self.failures.clone());
        ops::router(registry, move || {
            if expiry.get() > clock::now() { Ok(()) } else { Err("there is no valid certificate".to_owned()) }
        })
    }
}

impl Renewable for Watched {
    const NOUN: &str = "certificate";
    const CHECK_EVERY: Option<Duration> = Some(Duration::from_secs(5));

    async fn renew(&mut self) -> Result<Lease> {
        let not_after = self.renewer.once().await.inspect_err(|_| {
            self.failures.inc();
        })?;
        self.expiry.set(not_after);
        // A signer whose clock is ahead must not make the renewal late.
        let asked = Duration::from_secs(self.renewer.order.expiration_seconds.unsigned_abs().into());
        Ok(Lease::new(left(not_after).min(asked)))
    }

    async fn is_still_good(&mut self) -> Result<bool> {
        let not_after = self.renewer.folder.not_after();
        self.expiry.set(not_after.unwrap_or_default());
        Ok(not_after.is_some())
    }
}

fn left(not_after: i64) -> Duration {
    Duration::from_secs(u64::try_from(not_after - clock::now()).unwrap_or_default())
}
