//! A target as a client writes it, compared with Kubernetes' rules for names.

use super::{assert_safe_to_show, with_token};
use crate::domain::targets::{Name, Target, Wanted, reserved_prefix};

pub fn check(input: &[u8]) -> bool {
    let input = with_token(input);
    let text = String::from_utf8_lossy(&input);
    let is_valid = match text.trim().split('@').collect::<Vec<_>>()[..] {
        [name] => !pairs(name).is_empty(),
        [name, cluster] => !pairs(name).is_empty() && is_name(cluster, 253),
        _ => false,
    };
    let parsed = text.parse::<Wanted>().map_err(assert_safe_to_show);
    assert_eq!(parsed.is_ok(), is_valid);
    let Ok(wanted) = parsed else { return false };
    assert_eq!(wanted.to_string(), text.trim());

    let audience = match &wanted.name {
        Name::Pair(target) => target.audience(),
        Name::Flat(audience) => audience.clone(),
    };
    // A reading that is missed could belong to another tenant, who would then be given this audience too.
    let readings: Vec<_> = Target::readings(&audience).collect();
    let found: Vec<_> = readings.iter().map(|target| (target.namespace(), target.secret())).collect();
    assert_eq!(found, pairs(&audience));
    if let Name::Pair(target) = &wanted.name {
        assert!(readings.contains(target));
    }
    for target in readings {
        assert_eq!((target.audience(), target.reserved_prefix()), (audience.clone(), reserved_prefix(&audience)));
        assert_eq!(target.to_string().parse(), Ok(target));
    }
    true
}

/// Each namespace and Secret that the text could mean.
fn pairs(text: &str) -> Vec<(&str, &str)> {
    let separator = if text.contains('/') { '/' } else { '-' };
    let splits = text.match_indices(separator).map(|(at, _)| (&text[..at], &text[at + 1..]));
    splits
        .filter(|(namespace, secret)| is_name(namespace, 63) && !namespace.contains('.') && is_name(secret, 253))
        .collect()
}

/// A DNS subdomain as in RFC 1123, in lower case.
fn is_name(text: &str, longest: usize) -> bool {
    let framed = format!(".{text}.");
    text.len() <= longest
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.')
        && !["..", ".-", "-."].iter().any(|pair| framed.contains(pair))
}
