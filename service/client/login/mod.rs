//! A person's saved login. The IdP's ID token is the company JWT, and the IdP's refresh token renews it.

mod endpoints;
pub mod flows;
mod offer;
pub mod provider;
pub mod store;

use std::{
    io::{IsTerminal, Write, stderr, stdin},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use zeroize::Zeroizing;

pub use self::offer::{LoginOffer, LoginOffers};
use self::{
    flows::{Flow, SIGN_IN_TIMEOUT},
    provider::{Provider, Refused, Tokens},
    store::{Place, Saved},
};
use crate::{
    domain::{text::printable, tokens::jws::unverified_claims},
    infra::clock,
};

/// Held while the login is refreshed or written. An IdP that rotates refresh tokens takes a second use of one for
/// theft, and ends the login.
const CHANGING: &str = "changing.lock";
const CHANGING_WAIT: Duration = Duration::from_secs(120);
/// Held while a person is asked. It is a lock of its own, so that no script waits for a person.
const ASKING: &str = "asking.lock";
/// After a refresh that gave no ID token, one that still works is used for this long before the next try.
const RETRY_AFTER: i64 = 30;

pub struct Login {
    pub place: Place,
}

/// Only a new sign-in helps.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Ended(String);

impl Login {
    /// The login for exactly this server, so that no other is ever sent its ID token.
    pub fn find(server: &str) -> Option<Self> {
        Place::of(server).filter(Place::exists).map(|place| Self { place })
    }

    /// A current ID token. If the login has ended, a person at a terminal is asked to sign in again.
    pub async fn id_token(&self) -> Result<Zeroizing<String>> {
        if let Ok(token) = self.refreshed().await? {
            return Ok(token);
        }
        let has_terminal = stdin().is_terminal() && stderr().is_terminal();
        let _asking = if has_terminal { Some(self.place.lock(ASKING, SIGN_IN_TIMEOUT).await?) } else { None };
        // Another command may have asked meanwhile.
        let why = match self.refreshed().await? {
            Ok(token) => return Ok(token),
            Err(why) => why,
        };
        let mut saved = self.place.read()?;
        let ended = format!("your login to {} has ended ({why})", saved.server);
        if !(has_terminal && agrees(&format!("Brevet: {ended}.\nSign in again now? [Y/n] ")).await) {
            bail!("{ended}: run `brevet login --server {}`", saved.server);
        }
        let tokens = flows::sign_in(&saved.offer, saved.flow, saved.revoked.is_some()).await?;
        saved = Saved::signed_in(&saved.server, saved.offer, saved.flow, tokens)?;
        self.replace(&saved).await?;
        Ok(saved.id_token.unwrap_or_default().into())
    }

    pub async fn replace(&self, saved: &Saved) -> Result<()> {
        let _changing = self.place.lock(CHANGING, CHANGING_WAIT).await?;
        self.place.write(saved)
    }

    /// Stops using an ID token that Brevet has refused. If its subject was `revoked`, the refresh token goes too: a
    /// refresh must not undo that, even where the IdP sends no `auth_time` and so Brevet could not tell.
    pub async fn refused(&self, id_token: &str, revoked: Option<String>) -> Result<()> {
        let _changing = self.place.lock(CHANGING, CHANGING_WAIT).await?;
        let mut saved = self.place.read()?;
        if saved.id_token.as_deref() != Some(id_token) {
            return Ok(());
        }
        match revoked {
            Some(why) => (saved.id_token, saved.refresh_token, saved.revoked) = (None, None, Some(why)),
            None => saved.refresh_at = 0,
        }
        self.place.write(&saved)
    }

    /// Deletes the login, and returns it if it could be read.
    pub async fn forget(&self) -> Result<Option<Saved>> {
        let _changing = self.place.lock(CHANGING, CHANGING_WAIT).await?;
        let saved = self.place.read().ok();
        self.place.forget()?;
        Ok(saved)
    }

    async fn refreshed(&self) -> Result<Result<Zeroizing<String>, Ended>> {
        if let Some(token) = self.place.read()?.fresh_token() {
            return Ok(Ok(token));
        }
        let _changing = self.place.lock(CHANGING, CHANGING_WAIT).await?;
        let mut saved = self.place.read()?;
        if let Some(token) = saved.fresh_token() {
            return Ok(Ok(token));
        }
        let mut why = saved.revoked.clone().unwrap_or_else(|| "there is no refresh token to renew it".to_owned());
        if let Some(refresh_token) = saved.refresh_token.clone() {
            // Saved first, so that an IdP which hangs or refuses holds up one command and not each.
            saved.refresh_at = clock::now() + RETRY_AFTER;
            self.place.write(&saved)?;
            let refresh = async { Provider::discover(saved.offer.clone()).await?.refresh(&refresh_token).await };
            match Box::pin(refresh).await {
                Ok(tokens) => {
                    "the IdP sends no new ID token when it refreshes".clone_into(&mut why);
                    saved.take(tokens);
                    self.place.write(&saved)?;
                }
                // The refresh token is kept, since an IdP that is in trouble may refuse a good one.
                Err(error) if error.is::<Refused>() => why = error.to_string(),
                Err(error) if saved.working_token().is_none() => return Err(error.context("cannot refresh the login")),
                Err(_) => {}
            }
        }
        Ok(saved.working_token().ok_or(Ended(why)))
    }
}

impl Saved {
    pub fn signed_in(server: &str, offer: LoginOffer, flow: Option<Flow>, tokens: Tokens) -> Result<Self> {
        ensure!(tokens.id.is_some(), "the IdP sent no ID token: let its client have the scope openid");
        let mut saved = Self::new(server, offer, flow);
        saved.take(tokens);
        Ok(saved)
    }

    /// The ID token's life is counted from its arrival, so this machine's clock need not agree with the IdP's. A token
    /// of Brevet's ends no later than the ID token, which is therefore renewed at half of its life.
    fn take(&mut self, tokens: Tokens) {
        if let Some(id) = tokens.id {
            let claims: Value = unverified_claims(&id).unwrap_or_default();
            let (now, time) = (clock::now(), |name: &str| claims[name].as_f64().map(|time| time as i64));
            let life = time("exp").unwrap_or(now).saturating_sub(time("iat").unwrap_or(now)).clamp(0, 1 << 32);
            (self.obtained_at, self.refresh_at, self.expires_at) = (now, now + life / 2, now + life);
            self.id_token = Some(id.to_string());
        }
        self.refresh_token = tokens.refresh.map(|token| token.to_string()).or(self.refresh_token.take());
    }

    /// A clock that has been set back says nothing about the token's age.
    fn fresh_token(&self) -> Option<Zeroizing<String>> {
        self.working_token().filter(|_| (self.obtained_at..self.refresh_at).contains(&clock::now()))
    }

    fn working_token(&self) -> Option<Zeroizing<String>> {
        self.id_token.clone().filter(|_| clock::now() < self.expires_at).map(Zeroizing::new)
    }
}

/// The read runs on a thread, so that Ctrl-C and time limits still work. The end of the input is a no.
async fn agrees(question: &str) -> bool {
    let lines: Vec<_> = question.split('\n').map(printable).collect();
    let _ = write!(stderr(), "{}", lines.join("\n"));
    let answer = tokio::task::spawn_blocking(|| stdin().lines().next()?.ok()).await;
    matches!(answer, Ok(Some(line)) if ["", "y", "yes"].contains(&line.trim().to_lowercase().as_str()))
}
