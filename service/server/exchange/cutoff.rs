//! Refusing a company JWT from before its subject was revoked.

use super::ExchangeError;
use crate::{
    domain::{
        revocation::{Index, Refusal},
        tokens::company::{CompanyClaims, JwtError},
    },
    server::config::trust::Trust,
};

/// Whoever has stolen a person's refresh token gets a new `iat` at will. So where people sign in, the time of the
/// sign-in counts too, if the JWT has it.
pub fn check(revocations: &Index, trust: &Trust, company: &CompanyClaims) -> Result<(), ExchangeError> {
    let check = |time: Option<i64>| revocations.check_cutoff(&trust.name, company.subject(), time);
    let Some(login) = &trust.login else { return check(company.issued_at()).map_err(ExchangeError::Cutoff) };
    let earliest = match company.signed_in_at()? {
        None if login.offer.require_auth_time => return Err(JwtError::Missing("auth_time").into()),
        None => company.issued_at(),
        Some(signed_in) => company.issued_at().map(|issued| issued.min(signed_in)),
    };
    check(earliest).map_err(|refusal| match refusal {
        Refusal::Cutoff(cutoff) => ExchangeError::SignInAgain(cutoff),
        other => ExchangeError::Cutoff(other),
    })
}

/// A revoked person must hear that first, whatever they asked for: `brevet login` asks only for roles that they may lack.
pub fn or_sign_in(
    revocations: &Index,
    trust: &Trust,
    company: &CompanyClaims,
    refusal: ExchangeError,
) -> ExchangeError {
    match check(revocations, trust, company) {
        Err(again @ ExchangeError::SignInAgain(_)) if matches!(refusal, ExchangeError::Denied(_)) => again,
        _ => refusal,
    }
}
