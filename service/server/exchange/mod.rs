//! Trading a company JWT for a token.

mod error;
mod trail;

use aws_lc_rs::digest;

pub use self::{error::ExchangeError, trail::Trail};
use self::{error::taken, trail::Granted};
use super::{Live, Server};
use crate::{
    issuers::{IssuerError, Signed},
    observe::audit::{self, Stalled},
    policy::{Caller, Denial, Fault, GROUPS_OVERAGE, Outcome, Permit},
    revocation::HORIZON,
    support::{clock, text::quoted},
    targets::{Name, Wanted},
    tokens::{
        self, Claims, Provenance,
        company::{Flaw, Unverified},
    },
};

pub struct Request<'a> {
    pub jwt: &'a str,
    pub target: &'a str,
    /// In seconds. It can only shorten.
    pub expires_in: Option<i64>,
}

pub struct Issued {
    pub token: String,
    pub expires_in: i64,
}

impl Server {
    /// Writes the audit line of a grant, since there is none without it. The caller writes that of a refusal.
    pub async fn exchange<'a>(
        &self,
        live: &'a Live,
        request: Request<'a>,
        trail: &mut Trail<'a>,
    ) -> Result<Issued, ExchangeError> {
        let config = &live.config;
        let wanted: Wanted = request.target.parse()?;
        if let Name::Pair(target) = &wanted.name {
            trail.target = Some(target.clone());
        }
        let signed = authenticate(live, request.jwt).await?;
        let (trust, company) = (signed.trust(), signed.claims());
        (trail.trust, trail.subject) = (Some(trust.name.as_str()), Some(company.subject().to_owned()));
        trail.subject_jti = company.id().map(|id| id[..id.floor_char_boundary(256)].to_owned());
        let now = clock::now();
        let company_expires = company.check(&trust.audiences, trust.clock_skew, now)?;

        let permit = self.authorize(live, &signed, wanted, trail).await?;
        let (rule, needs_owner, target) = (permit.rule(), permit.needs_owner(), permit.target().clone());
        let mut claims = draft(config.settings.issuer.clone(), permit, &signed, now)?;
        claims.exp = now + rule.ttl.min(request.expires_in.unwrap_or(i64::MAX));
        if !rule.outlive_subject {
            claims.exp = claims.exp.min(company_expires);
        }

        // One snapshot gives the checks, the stamp and the epoch. Whatever is revoked after it kills this token.
        let ring = self.keys.ring_owned();
        let (key, epoch) = {
            let snapshot = self.snapshot(config)?;
            let key = ring.signer(rule.algorithm, |id| snapshot.is_key_revoked(id));
            let key = key.ok_or_else(|| ExchangeError::Unavailable("no signing key is ready".to_owned()))?;
            claims.brevet.position = snapshot.position();
            claims.exp = claims.exp.min(now + key.stored.longest_ttl).min(snapshot.confirmed_at + HORIZON);
            snapshot.check(&claims.facts(key.id())).map_err(ExchangeError::Blocked)?;
            snapshot
                .check_cutoff(&trust.name, company.subject(), company.issued_at())
                .map_err(ExchangeError::Cutoff)?;
            (key, snapshot.epoch())
        };
        if claims.exp <= now {
            return Err(ExchangeError::Unavailable(
                "this replica's clock is over a day past the database's last word".to_owned(),
            ));
        }

        if let Some(rate) = config.settings.rate_limit {
            let admitted = self.limiter.admit(rate, [&trust.name, company.subject(), target.namespace()]).await;
            admitted.map_err(|wait| ExchangeError::RateLimited { rate, wait })?;
        }
        if needs_owner && !self.audiences.claim(&self.store, config, &claims.aud, &target, epoch).await? {
            return Err(taken(&claims.aud));
        }
        let token = key.sign(&claims).ok_or_else(|| ExchangeError::Unavailable("signing failed".to_owned()))?;
        if token.len() > tokens::LARGEST {
            return Err(ExchangeError::Denied(
                "the token would be over the limit of 48 KiB: it has too many groups".to_owned(),
            ));
        }
        // Last, so that a JWT is not spent on an exchange that is refused.
        if trust.single_use {
            Box::pin(self.spend(&signed, company_expires)).await?;
        }
        let (cluster, username, audience) = (claims.brevet.cluster.as_deref(), &claims.sub, &claims.aud);
        let line = Granted { trail, cluster, username, audience, jti: &claims.jti, kid: key.id(), exp: claims.exp };
        audit::require("exchange.granted", &line)?;
        Ok(Issued { token, expires_in: claims.exp - now })
    }

    async fn authorize<'a>(
        &self,
        live: &'a Live,
        signed: &Signed<'_>,
        wanted: Wanted,
        trail: &mut Trail<'a>,
    ) -> Result<Permit<'a>, ExchangeError> {
        let (policy, named) = (&live.config.policy, wanted.cluster.as_deref());
        let caller = Caller { trust: &signed.trust().name, claims: signed.claims() };
        let decision = match &wanted.name {
            Name::Pair(target) => policy.decide(caller, target, named),
            Name::Flat(audience) => {
                // This may ask the store, which a revoked JWT must not be able to make it do.
                let epoch = {
                    let snapshot = self.snapshot(&live.config)?;
                    snapshot
                        .check_cutoff(caller.trust, caller.claims.subject(), caller.claims.issued_at())
                        .map_err(ExchangeError::Cutoff)?;
                    snapshot.epoch()
                };
                let owner = match policy.spelled().get(audience) {
                    Some(owner) => Some(owner.clone()),
                    None => self.audiences.owner(&self.store, audience, epoch).await?,
                };
                let target = policy.read_flat(caller, audience, named, owner.as_ref());
                target.and_then(|target| policy.decide(caller, trail.target.insert(target), named))
            }
        };
        let denial = match decision {
            Ok(permit) => {
                trail.rule = Some(&permit.rule().name);
                return Ok(permit);
            }
            Err(denial) => denial,
        };
        let walk = trail.target.iter().flat_map(|target| policy.walk(caller, target, named));
        let misses =
            walk.filter(|(_, outcome)| matches!(outcome, Outcome::WhenFalse | Outcome::WhenFailed(_))).take(10);
        let misses: String = misses.map(|(rule, outcome)| format!("; rule {}: {outcome}", rule.name)).collect();
        trail.detail = Some(format!("{denial}{misses}"));
        let refused = format!("policy gives {} no token for {wanted}", quoted(caller.claims.subject()));
        Err(ExchangeError::Denied(match denial {
            Denial::Spelled { audience, .. } => return Err(taken(&audience)),
            Denial::Cluster(_) => denial.to_string(),
            Denial::Rule { why: Fault::Value(why), .. } => format!("{refused}: {why}"),
            _ if caller.claims.has_groups_overage() => format!("{refused}: {GROUPS_OVERAGE}"),
            Denial::Flat(..) => denial.to_string(),
            _ if matches!(wanted.name, Name::Flat(_)) => {
                format!("{refused}; to name another pair, write it with a slash")
            }
            Denial::NoRule | Denial::Rule { .. } => format!("{refused}; the audit log and `brevet explain` say why"),
        }))
    }

    async fn spend(&self, signed: &Signed<'_>, expires: i64) -> Result<(), ExchangeError> {
        if audit::is_stalled() {
            return Err(Stalled.into());
        }
        let name = [&signed.trust().name, "\0", signed.identity()].concat();
        let is_first = self.store.spend_jwt(digest::digest(&digest::SHA256, name.as_bytes()).as_ref(), expires).await?;
        if is_first { Ok(()) } else { Err(ExchangeError::Spent) }
    }
}

async fn authenticate<'a>(live: &'a Live, jwt: &'a str) -> Result<Signed<'a>, ExchangeError> {
    let jwt = Unverified::parse(jwt)?;
    if jwt.issuer()? == live.config.settings.issuer {
        return Err(Flaw::OwnToken.into());
    }
    live.issuers.verify(&live.config.trusts, jwt).await.map_err(|error| match error {
        IssuerError::Flaw(flaw) => flaw.into(),
        unavailable => ExchangeError::Unavailable(unavailable.to_string()),
    })
}

/// The claims that a permit gives, before their end and their stamp are known.
fn draft(iss: String, permit: Permit<'_>, signed: &Signed<'_>, now: i64) -> Result<Claims, ExchangeError> {
    let brevet = Provenance {
        v: tokens::VERSION,
        namespace: permit.target().namespace().to_owned(),
        secret: permit.target().secret().to_owned(),
        cluster: permit.cluster().map(str::to_owned),
        trust: signed.trust().name.clone(),
        subject: signed.claims().subject().to_owned(),
        rule: permit.rule().name.clone(),
        position: 0,
        confined: permit.rule().confine,
    };
    let jti = new_token_id().ok_or_else(|| ExchangeError::Unavailable("the system gave no random bytes".to_owned()))?;
    let identity = permit.into_identity();
    Ok(Claims {
        iss,
        sub: identity.username,
        aud: identity.audience,
        iat: now,
        nbf: now,
        exp: now,
        jti,
        groups: identity.groups,
        brevet,
    })
}

pub fn new_token_id() -> Option<String> {
    let mut random = [0; 16];
    aws_lc_rs::rand::fill(&mut random).ok()?;
    Some(format!("{:032x}", u128::from_le_bytes(random)))
}
