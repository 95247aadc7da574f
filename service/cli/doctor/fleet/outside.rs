//! What the control plane and Brevet's config show of a member, without asking the member.

use serde_json::Value;

use super::row::{Credential, Row};
use crate::{
    cli::fleet::{
        karmada,
        objects::{Name, SECRET, annotation, text},
    },
    domain::text::quoted,
    server::members::{MemberView, Mode},
};

/// Everything that has one name.
#[derive(Default)]
pub struct Seen {
    pub member: Option<MemberView>,
    pub cluster: Option<Value>,
    /// Only their metadata.
    pub secrets: Vec<Value>,
}

/// Whether a Secret in the members' namespace is one that Karmada or the projector would read.
pub fn is_a_members(secret: &Value) -> bool {
    annotation(secret, "kubernetes.io/service-account.name").is_none()
}

pub fn examine(name: &str, seen: &Seen, now: i64) -> Row {
    let mode = seen.cluster.as_ref().map(karmada::mode_of).or(seen.member.as_ref().map(|member| member.mode));
    let (ready, problems) = (seen.cluster.as_ref().map(|cluster| karmada::unreadiness(cluster).is_none()), Vec::new());
    let seconds_left = seen.secrets.iter().filter_map(expiry).min().map(|expires| expires - now);
    let mut row =
        Row { name: name.to_owned(), mode, ready, credential: credential(seen, mode), seconds_left, problems };
    let leave = format!("`brevet leave {name}`");
    let Some(cluster) = &seen.cluster else {
        if seen.member.is_some() {
            let message = "Brevet's config has this member, and gives out its tokens, but Karmada has no such Cluster";
            row.fail("no-cluster", message, format!("finish `brevet join {name}`, or run {leave}"));
        }
        for secret in &seen.secrets {
            let message = format!("{} belongs to no Cluster, and may still open one", Name::of(secret));
            row.fail("orphaned-secret", message, format!("run {leave}"));
        }
        return row;
    };
    let join = format!(
        "`brevet join {name} --mode {}`",
        seen.member.as_ref().map_or(karmada::mode_of(cluster), |member| member.mode)
    );
    match &seen.member {
        None => row.warn("not-in-config", "this Cluster is not among Brevet's `members`", format!("run {join}")),
        Some(member) if Some(member.mode) != mode => {
            let message = format!("Brevet has it as a {} member, and its Cluster says otherwise", member.mode);
            row.fail(
                "mode-differs",
                message,
                format!("its agent may have rewritten the Cluster: find out who did, and run {join}"),
            );
        }
        Some(_) => {}
    }
    if let Some(why) = karmada::unreadiness(cluster) {
        row.fail(
            "not-ready",
            format!("the Cluster is not Ready: {why}"),
            format!("{join} tests each step, and repairs"),
        );
    }
    examine_secrets(&mut row, cluster, &seen.secrets, &join);
    row
}

/// When the projector's token in a Secret expires.
pub fn expiry(secret: &Value) -> Option<i64> {
    let expires = annotation(secret, "brevet.dev/expires").filter(|_| karmada::is_projected(secret))?;
    expires.parse::<jiff::Timestamp>().ok().map(jiff::Timestamp::as_second)
}

fn credential(seen: &Seen, mode: Option<Mode>) -> Credential {
    match &seen.secrets[..] {
        _ if mode == Some(Mode::Pull) && seen.cluster.is_some() => Credential::Unknown,
        [] => Credential::None,
        secrets if secrets.iter().all(karmada::is_switched) => Credential::Projected,
        _ => Credential::Permanent,
    }
}

fn examine_secrets(row: &mut Row, cluster: &Value, secrets: &[Value], join: &str) {
    for (field, own) in ["secretRef", "impersonatorSecretRef"].into_iter().zip(karmada::secrets(&row.name)) {
        let reference = &cluster["spec"][field];
        let named = SECRET.within(text(&reference["namespace"]), text(&reference["name"]));
        if !reference.is_null() && named != own {
            let message =
                format!("its {field} names {}, and Karmada sends that token to it", quoted(&named.to_string()));
            row.fail("foreign-secret", message, format!("if that is another member's, revoke it now. Then run {join}"));
        } else if !reference.is_null() && !secrets.iter().any(|secret| Name::of(secret) == own) {
            row.fail("no-token", format!("{own} is missing"), format!("run {join}"));
        }
    }
    let fix = "the Secret's Events and the projector's log say why";
    for secret in secrets {
        if !karmada::is_switched(secret) {
            row.fail(
                "permanent-token",
                format!("{} has a token that never expires", Name::of(secret)),
                format!("run {join}"),
            );
        } else if expiry(secret).is_none() {
            row.fail("no-token", format!("the projector has not filled {}", Name::of(secret)), fix);
        }
    }
    if row.seconds_left.is_some_and(|left| left <= 0) {
        row.fail("token-expired", "the projector has not renewed its token", fix);
    }
}
