//! Keeping a token inside its namespace. It only ever refuses: inside, RBAC still decides.

use std::sync::LazyLock;

use super::{Grant, Request, Resource, table};

static ALWAYS_ALLOWED: LazyLock<[Grant; 2]> =
    LazyLock::new(|| [Grant::discovery(), Grant::of_row(table::SELF_REVIEWS)]);

pub fn check(namespace: &str, request: &Request<'_>) -> Result<(), String> {
    let why = match request {
        _ if request.impersonates() => "it would act as someone who is not confined",
        Request::Resource(asked) if asked.namespace == namespace => match escape_reason(asked) {
            Some(why) => why,
            None => return Ok(()),
        },
        _ if ALWAYS_ALLOWED.iter().any(|grant| grant.allows("", request)) => return Ok(()),
        Request::Resource(asked) if asked.namespace.is_empty() => "that spans the whole cluster",
        _ => "that is outside it",
    };
    Err(format!("the token is confined to the namespace {namespace}, and may not {request}: {why}"))
}

/// Why a request inside the token's own namespace would still escape the confinement, if it would.
fn escape_reason(asked: &Resource<'_>) -> Option<&'static str> {
    let is_for_token = ["token", "*"].contains(&asked.subresource) || asked.resource == "*";
    // In any API group, the apiserver reports the path `namespaces/x` as being in the namespace `x`, although the
    // object is cluster-scoped.
    let is_the_namespace =
        asked.touches("", "namespaces") || (asked.resource, asked.name) == ("namespaces", asked.namespace);
    if asked.touches("", "serviceaccounts") && (asked.verb == "*" || (asked.verb == "create" && is_for_token)) {
        Some("a service account is not confined")
    } else if is_the_namespace && !["get", "list", "watch"].contains(&asked.verb) {
        Some("the Namespace object, whose labels set its pod security, is the cluster's")
    } else {
        None
    }
}
