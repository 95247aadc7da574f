//! The console's calls to the IdP. Anybody can cause them, so each has a bound.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use http::StatusCode;
use parking_lot::Mutex;

use crate::{
    client::login::provider::Provider,
    infra::{
        buckets::{Buckets, Limit},
        shares::{Place, Shares, network_of},
    },
    server::{
        config::{Config, login::Login},
        http::problem::Problem,
    },
};

const KEEP_DISCOVERY: Duration = Duration::from_secs(300);
const KEEP_FAILURE: Duration = Duration::from_secs(3);
const CALLS_AT_ONCE: usize = 32;
const CALLS_OF_AN_ADDRESS: Limit = Limit::new(120, 60);
/// Each code is a request to the IdP, which may take many false ones for an attack by the console's client.
const CODES_OF_AN_ADDRESS: Limit = Limit::new(30, 60);
const CODES_IN_ALL: Limit = Limit::new(600, 60);

/// When an IdP's discovery is next fetched, and its last result.
type Discovered = tokio::sync::Mutex<Option<(Instant, Option<Arc<Provider>>)>>;

pub struct Providers {
    /// The config's hash, and for that config each trust's IdP.
    known: Mutex<(String, HashMap<String, Arc<Discovered>>)>,
    waiting: Shares,
    pace: Buckets,
}

impl Default for Providers {
    fn default() -> Self {
        Self { known: Mutex::default(), waiting: Shares::default(), pace: Buckets::new(10_000) }
    }
}

impl Providers {
    /// The IdP of a login, and a place that the caller holds for as long as it talks to it.
    pub async fn get(&self, config: &Config, login: &Login, caller: IpAddr) -> Result<(Arc<Provider>, Place), Problem> {
        let caller = network_of(caller);
        let place = self.waiting.take(caller, CALLS_AT_ONCE);
        let place = place.filter(|_| self.pace.take(&[(self.pace.key_of(caller), CALLS_OF_AN_ADDRESS)]).is_ok());
        let place = place.ok_or_else(|| {
            Problem::new(StatusCode::TOO_MANY_REQUESTS, "there are too many sign-ins from your address: wait a minute")
        })?;
        let slot = self.slot(config, &login.offer.trust);
        let mut discovered = slot.lock().await;
        if discovered.as_ref().is_none_or(|(due, _)| *due <= Instant::now()) {
            let found = Provider::discover(login.console_offer()).await;
            // The cause names hosts and URLs, so it goes to the log and not to a stranger.
            let found = found.inspect_err(|why| tracing::warn!("the console cannot use the IdP: {why:#}")).ok();
            let keep = if found.is_some() { KEEP_DISCOVERY } else { KEEP_FAILURE };
            *discovered = Some((Instant::now() + keep, found.map(Arc::new)));
        }
        let provider = discovered.as_ref().and_then(|(_, provider)| provider.clone());
        let down =
            || Problem::unavailable("the IdP cannot be reached, and Brevet's log says why. An admin token works");
        Ok((provider.ok_or_else(down)?, place))
    }

    /// Counts a code that is about to be taken to the IdP.
    pub fn count_code(&self, caller: IpAddr) -> Result<(), Problem> {
        let own = (self.pace.key(network_of(caller), "codes"), CODES_OF_AN_ADDRESS);
        self.pace.take(&[own, (self.pace.key_of("all codes"), CODES_IN_ALL)]).map_err(|_| {
            Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "there are too many sign-ins: wait a minute, or use an admin token",
            )
        })
    }

    fn slot(&self, config: &Config, trust: &str) -> Arc<Discovered> {
        let mut known = self.known.lock();
        if known.0 != config.hash {
            *known = (config.hash.clone(), HashMap::new());
        }
        Arc::clone(known.1.entry(trust.to_owned()).or_default())
    }
}
