//! The user and group names that a rule may give.

use crate::domain::{
    targets::glob::Glob,
    text::{is_unprintable, looks_like_token, quoted},
};

pub const LONGEST: usize = 1400;

/// Each of these has every right in a cluster. For `system:masters` the apiserver does not even ask an authorizer.
pub const NEVER: [&str; 2] = ["system:masters", "system:karmada:agent:rbac-generator"];

/// `allowed` are the rule's `allowSystemNames`.
pub fn check(name: &str, allowed: &[Glob]) -> Result<(), String> {
    let why = if name.is_empty() || name.len() > LONGEST {
        "is empty or over 1400 bytes"
    } else if name.trim() != name || name.contains(is_unprintable) {
        // An impersonation header would trim " system:admin" into a name that was never checked.
        "holds a control character, or has space around it"
    } else if looks_like_token(name) {
        "could not be revoked"
    } else if name.starts_with("brevet:") {
        "starts with brevet:, which only Brevet may give"
    } else if NEVER.contains(&name) {
        "is one that Brevet never gives"
    } else if name.starts_with("system:") && !allowed.iter().any(|pattern| pattern.matches(name)) {
        "starts with system: and is not in the rule's allowSystemNames"
    } else {
        return Ok(());
    };
    Err(format!("the name {} {why}", quoted(name)))
}
