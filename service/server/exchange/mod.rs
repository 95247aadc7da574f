//! Exchanging a company JWT for a token.

mod cutoff;
mod database;
mod error;
mod policy;
mod record;
mod refusals;
pub mod why;

use std::time::Duration;

use serde_json::{Map, Value};

pub use self::error::ExchangeError;
use self::record::AuditRecord;
pub(super) use self::{database::database_queue, refusals::RefusalLimit};
use super::{
    LiveConfig, Server,
    config::Config,
    context::Context,
    fair_queue::Tenant,
    issuers::{IssuerError, Signed},
    keys::{Key, KeyRing},
    mirror::Epoch,
};
use crate::{
    domain::{
        inventory::{TokenRecord, recorded_claims},
        policy::{Budget, Caller, Permit},
        revocation::HORIZON,
        roles::share_of,
        targets::{Name, Wanted},
        tokens::{
            self, Algorithm, Claims, Provenance,
            company::{JwtError, Unverified},
        },
    },
    infra::clock,
};

pub struct Request<'a> {
    pub jwt: &'a str,
    pub target: &'a str,
    /// In seconds. It can only shorten the token's life.
    pub expires_in: Option<i64>,
}

pub struct Issued {
    pub token: String,
    pub claims: Claims,
    key_id: String,
    /// Of the company JWT, as are the claims that its trust records.
    fingerprint: String,
    recorded: Map<String, Value>,
}

/// An exchange that gave no token.
pub struct Refusal {
    pub error: ExchangeError,
    /// How long to hold back the answer. It is zero unless the caller is flooding.
    pub delay: Duration,
}

impl Server {
    /// Decides one exchange, audits it and counts it. A request that could not be read comes as its error.
    pub async fn exchange(
        &self,
        context: &Context,
        request: Result<Request<'_>, ExchangeError>,
    ) -> Result<Issued, Refusal> {
        let mut record = AuditRecord::default();
        let outcome = async { self.issue(context, request?, &mut record).await }.await;
        let outcome = outcome.and_then(|issued| record.write_granted(context, issued));
        let outcome = outcome.inspect(|issued| self.add_to_inventory(context, issued));
        let outcome = outcome.map_err(|error| self.refuse(context, &record, error));
        self.metrics.exchanges.count(outcome.as_ref().map_or_else(|refusal| refusal.error.label(), |_| "granted"));
        outcome
    }

    async fn issue<'a>(
        &self,
        context: &'a Context,
        request: Request<'a>,
        record: &mut AuditRecord<'a>,
    ) -> Result<Issued, ExchangeError> {
        let config = context.config();
        let place = self.exchanges_in_flight.enter(context).await.ok_or(ExchangeError::Shed)?;
        let wanted: Wanted = request.target.parse()?;
        if let Name::Pair(target) = &wanted.name {
            record.target = Some(target.clone());
        }

        // 1. Who is asking? The company JWT must be signed by a trusted issuer, meant for Brevet, and current.
        let signed = authenticate(&context.live, request.jwt).await?;
        let (trust, company) = (signed.trust(), signed.claims());
        (record.trust, record.subject) = (Some(trust.name.as_str()), Some(company.subject().to_owned()));
        record.subject_jti = company.id().map(|id| id[..id.floor_char_boundary(256)].to_owned());
        let issued_micros = clock::micros();
        let now = issued_micros / 1_000_000;
        self.check_clocks(company.issued_at())?;
        let company_expires = company.check(&trust.audiences, trust.clock_skew, now)?;

        // 2. What may it have? The first rule that matches gives the user name, the groups and the life.
        let caller = Caller { trust: &trust.name, claims: company, budget: &Budget::default() };
        let permit = self.authorize(config, caller, &wanted, record).await;
        let permit =
            permit.map_err(|refusal| self.mirror.peek(|log| cutoff::or_sign_in(log, trust, company, refusal)))?;
        let (rule, needs_owner, target) = (permit.rule(), permit.needs_owner(), permit.target().clone());
        let mut expires = now + rule.ttl.min(request.expires_in.unwrap_or(i64::MAX));
        if !rule.outlive_subject {
            expires = expires.min(company_expires);
        }
        let mut claims = draft(config, permit, &signed, issued_micros, expires)?;

        // 3. Is any of that revoked or blocked?
        let ring = self.keys.ring_owned();
        let (key, epoch) = self.check_and_stamp(config, &signed, &ring, rule.algorithm, &mut claims)?;

        // 4. Is it within the rate limit, and is the audience this target's own?
        let namespace = share_of(target.namespace(), target.secret());
        let tenant = Tenant { trust: &trust.name, subject: company.subject(), namespace };
        if let Some(rate) = config.settings.rate_limit {
            self.limiter.admit(rate, tenant).await.map_err(|wait| ExchangeError::RateLimited { rate, wait })?;
        }
        // Waiting for the database has a bound of its own, and must not keep out the exchanges that need none.
        drop(place);
        if needs_owner {
            self.claim_audience(config, tenant, &claims.aud, &target, epoch).await?;
        }

        // 5. Sign. A single-use JWT is marked as used last, so that a refusal does not use it up.
        let token = sign(key, &claims)?;
        if trust.single_use {
            Box::pin(self.mark_used(tenant, &signed, company_expires)).await?;
        }
        let recorded = recorded_claims(&trust.record, company.json());
        Ok(Issued { token, claims, key_id: key.id().to_owned(), fingerprint: signed.fingerprint(), recorded })
    }

    /// Queues the token's record. Whatever becomes of that, the token is handed out.
    fn add_to_inventory(&self, context: &Context, issued: &Issued) {
        if !context.config().settings.inventory.is_on {
            return self.inventory.skip(clock::now());
        }
        let claims = Some(&issued.recorded).filter(|claims| !claims.is_empty());
        let record = TokenRecord {
            claims: claims.and_then(|claims| serde_json::to_string(claims).ok()).unwrap_or_default(),
            address: context.address.to_string(),
            fingerprint: issued.fingerprint.clone(),
            ..TokenRecord::new(&issued.claims, &issued.key_id)
        };
        if !self.inventory.add(record, clock::now()) {
            self.metrics.inventory_records.count("dropped");
        }
    }

    /// Checks the new token against the revocations, picks its key, and stamps it with the log's position.
    ///
    /// One snapshot serves all three. A revocation is therefore either in the snapshot, and refuses the exchange, or
    /// comes after the stamp, and kills the token.
    fn check_and_stamp<'k>(
        &self,
        config: &Config,
        signed: &Signed<'_>,
        ring: &'k KeyRing,
        algorithm: Algorithm,
        claims: &mut Claims,
    ) -> Result<(&'k Key, Epoch), ExchangeError> {
        let snapshot = self.snapshot_within(config.staleness_of(&claims.facts("")))?;
        let key = ring.signer(algorithm, |id| config.is_key_dead(&snapshot, id));
        let key = key.ok_or_else(|| ExchangeError::Unavailable("no signing key is ready".to_owned()))?;
        claims.brevet.position = snapshot.position();
        // The token must end while its key is still published, and before a revocation of it could be swept.
        claims.exp = claims.exp.min(claims.iat + key.stored.longest_ttl).min(snapshot.confirmed_at + HORIZON);
        config.check_revocations(&snapshot, &claims.facts(key.id())).map_err(ExchangeError::Blocked)?;
        cutoff::check(&snapshot, signed.trust(), signed.claims())?;
        if claims.exp <= claims.iat {
            let why = "this replica's clock is over a day past the database's time at the last poll";
            return Err(ExchangeError::Unavailable(why.to_owned()));
        }
        Ok((key, snapshot.epoch()))
    }

    /// Applies the limit on refusals, and writes the audit line. A caller whose line is left out is slowed down.
    fn refuse(&self, context: &Context, record: &AuditRecord<'_>, mut error: ExchangeError) -> Refusal {
        if let Some([trust, subject, namespace]) = record.caller().filter(|_| error.is_limited())
            && let Err(wait) = self.refusals.count(trust, subject, namespace)
        {
            error = ExchangeError::TooManyRefusals { refusal: Box::new(error), wait };
        }
        // Shedding must cost less than serving, so it is only counted.
        let is_flooding = !matches!(error, ExchangeError::Shed) && !record.write_refused(context, &error);
        Refusal { error, delay: if is_flooding { self.slowdown.next_delay() } else { Duration::ZERO } }
    }
}

async fn authenticate<'a>(live: &'a LiveConfig, jwt: &'a str) -> Result<Signed<'a>, ExchangeError> {
    let jwt = Unverified::parse(jwt)?;
    if jwt.issuer()? == live.config.settings.issuer {
        return Err(JwtError::OwnToken.into());
    }
    live.issuers.verify(&live.config.trusts, jwt).await.map_err(|error| match error {
        IssuerError::JwtError(flaw) => flaw.into(),
        unavailable => ExchangeError::Unavailable(unavailable.to_string()),
    })
}

/// The claims that a permit gives, not yet stamped.
fn draft(
    config: &Config,
    permit: Permit<'_>,
    signed: &Signed<'_>,
    issued_micros: i64,
    expires: i64,
) -> Result<Claims, ExchangeError> {
    let mut brevet = Provenance {
        v: tokens::VERSION,
        namespace: permit.target().namespace().to_owned(),
        secret: permit.target().secret().to_owned(),
        cluster: permit.cluster().map(str::to_owned),
        trust: signed.trust().name.clone(),
        subject: signed.claims().subject().to_owned(),
        rule: permit.rule().name.clone(),
        position: 0,
        confined: permit.rule().confine,
        namespaces: Vec::new(),
    };
    let jti = new_token_id(issued_micros)
        .ok_or_else(|| ExchangeError::Unavailable("the system gave no random bytes".to_owned()))?;
    let (identity, now) = (permit.into_identity(), issued_micros / 1_000_000);
    brevet.namespaces = identity.namespaces;
    Ok(Claims {
        iss: config.settings.issuer.clone(),
        sub: identity.username,
        aud: identity.audience,
        iat: now,
        nbf: now,
        exp: expires,
        jti,
        groups: identity.groups,
        brevet,
    })
}

fn sign(key: &Key, claims: &Claims) -> Result<String, ExchangeError> {
    let token = key.sign(claims).ok_or_else(|| ExchangeError::Unavailable("signing failed".to_owned()))?;
    if token.len() > tokens::LARGEST {
        let why = "the token would be over the limit of 48 KiB: it has too many groups";
        return Err(ExchangeError::Denied(why.to_owned()));
    }
    Ok(token)
}

pub fn new_token_id(issued_micros: i64) -> Option<String> {
    let mut random = [0; 9];
    aws_lc_rs::rand::fill(&mut random).ok()?;
    Some(tokens::id::new(issued_micros, random))
}
