//! A caller's own `Impersonate-*` headers.
//!
//! The apiserver would check them against the gate, which may impersonate anyone. So the gate first makes, as the
//! caller, each access review that the apiserver's impersonation filter would have made.

use std::{collections::BTreeSet, net::IpAddr, sync::LazyLock};

use axum::body::{Body, to_bytes};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Request, header::CONTENT_TYPE};
use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    apiserver::Apiserver,
    refusal::Refusal,
    user::{Identity, User},
};
use crate::{
    domain::{authorization::guard::MARK, text::quoted, tokens::extra::IMPERSONATOR_CREDENTIAL_ID},
    infra::observe::audit::{self, Refused},
};

/// The extra that names the real caller. Only the gate sets it.
const IMPERSONATOR: &str = "brevet.dev/impersonator";

const AUTHENTICATION: &str = "authentication.k8s.io";
const QUESTIONS_AT_ONCE: usize = 8;

/// The identity that `caller` asked for, if the cluster allows every part of it.
pub async fn authorize(
    apiserver: &Apiserver,
    caller: &Identity,
    wanted: User,
    address: IpAddr,
) -> Result<Identity, Refusal> {
    let real = caller.user();
    let mut line = json!({
        "username": real.username, "credentialId": real.credential_id(), "address": address, "as": wanted,
    });
    let name = wanted.username.clone();
    let outcome = check(apiserver, caller, wanted).await;
    match &outcome {
        Ok(_) => audit::require_for(&real.username, "gate.impersonated", &line).map_err(|_| Refusal::Unaudited)?,
        Err(refusal) => {
            // The caller chose all of it, and must not be able to fill the log.
            line["as"] = json!({"username": name[..name.floor_char_boundary(256)]});
            line["reason"] = refusal.to_string().into();
            audit::refusal(Refused { address, name: &[&real.username] }, "gate.refused", &line);
        }
    }
    outcome
}

async fn check(apiserver: &Apiserver, caller: &Identity, mut wanted: User) -> Result<Identity, Refusal> {
    let questions = questions(&wanted);
    let real = caller.user();
    // In any case of its letters, since an apiserver lowers the key when it passes a user to an aggregated one.
    if wanted.extra.keys().any(|key| key.eq_ignore_ascii_case(MARK)) {
        return Err(Refusal::Forbidden(format!("only the gate may set the extra {MARK}")));
    }
    for (key, value) in [(IMPERSONATOR, real.username.as_str()), (IMPERSONATOR_CREDENTIAL_ID, real.credential_id())] {
        if wanted.extra.insert(key.to_owned(), vec![value.to_owned()]).is_some() {
            return Err(Refusal::Forbidden(format!("only the gate may set the extra {key}")));
        }
    }
    let identity = Identity::new(wanted).map_err(Refusal::BadRequest)?;
    let answers = stream::iter(questions).map(|question| ask(apiserver, caller, question));
    answers.buffered(QUESTIONS_AT_ONCE).try_collect::<()>().await?;
    Ok(identity)
}

/// The `resourceAttributes` of an access review.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Question {
    verb: &'static str,
    group: &'static str,
    version: &'static str,
    resource: &'static str,
    subresource: String,
    namespace: String,
    name: String,
}

impl Question {
    fn new(group: &'static str, resource: &'static str, name: &str) -> Self {
        let version = if group.is_empty() { "" } else { "v1" };
        let (subresource, namespace) = Default::default();
        Self { verb: "impersonate", group, version, resource, subresource, namespace, name: name.to_owned() }
    }
}

/// The access reviews that impersonating `wanted` needs. The one for the user name comes first, so that a refusal names
/// it. The groups that a name implies (`system:authenticated`, a service account's) need no right, and the apiserver
/// adds them itself.
fn questions(wanted: &User) -> Vec<Question> {
    let user = match service_account(&wanted.username) {
        Some((namespace, name)) => {
            Question { namespace: namespace.to_owned(), ..Question::new("", "serviceaccounts", name) }
        }
        None => Question::new("", "users", &wanted.username),
    };
    let mut rest: BTreeSet<_> = wanted.groups.iter().map(|group| Question::new("", "groups", group)).collect();
    for (key, values) in &wanted.extra {
        let question =
            |value| Question { subresource: key.clone(), ..Question::new(AUTHENTICATION, "userextras", value) };
        rest.extend(values.iter().map(String::as_str).map(question));
    }
    if !wanted.uid.is_empty() {
        rest.insert(Question::new(AUTHENTICATION, "uids", &wanted.uid));
    }
    std::iter::once(user).chain(rest).collect()
}

/// The apiserver treats a name as a service account only if both its namespace and its name are valid. Any other name
/// is an ordinary user.
fn service_account(username: &str) -> Option<(&str, &str)> {
    static LABEL: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$").ok());
    let (namespace, name) = username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let label = LABEL.as_ref()?;
    let valid = std::iter::once(namespace).chain(name.split('.')).all(|part| label.is_match(part));
    (valid && namespace.len() <= 63 && name.len() <= 253).then_some((namespace, name))
}

/// Makes a SelfSubjectAccessReview as the caller. That needs no further right for the gate, and it is judged on exactly
/// the user that the apiserver builds from the caller's identity.
async fn ask(apiserver: &Apiserver, caller: &Identity, question: Question) -> Result<(), Refusal> {
    let failed = |why: &str| Refusal::Apiserver(format!("cannot ask the apiserver who may impersonate: {why}"));
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": question},
    });
    let request = Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
        .header(CONTENT_TYPE, "application/json")
        .body(Body::from(review.to_string()))
        .map_err(|error| failed(&error.to_string()))?;
    let (head, body) = apiserver.send(request, caller).await?.into_parts();
    let body = to_bytes(body, 1 << 20).await.map_err(|error| failed(&error.to_string()))?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    if !head.status.is_success() {
        return Err(failed(answer["message"].as_str().unwrap_or(head.status.as_str())));
    }
    // The apiserver's own filter also refuses when `allowed` comes with an evaluation error.
    if answer["status"]["allowed"] == true && answer["status"]["evaluationError"].as_str().is_none_or(str::is_empty) {
        return Ok(());
    }
    let Question { resource, subresource, namespace, name, .. } = question;
    let resource = if subresource.is_empty() { resource.to_owned() } else { format!("{resource}/{subresource}") };
    let scope = if namespace.is_empty() { String::new() } else { format!(" in the namespace {namespace}") };
    let (caller, resource, name) = (quoted(&caller.user().username), quoted(&resource), quoted(&name));
    Err(Refusal::Forbidden(format!("the user {caller} cannot impersonate {name} of the resource {resource}{scope}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_name_is_a_service_account() {
        assert_eq!(service_account("system:serviceaccount:team-a:ci.bot"), Some(("team-a", "ci.bot")));
        let long = format!("{}:b", "a".repeat(64));
        for rest in ["a", "a:", ":b", "a:b:c", "A:b", "a.b:c", "a:-b", "a:b..c", "a:b\n", &long] {
            assert_eq!(service_account(&format!("system:serviceaccount:{rest}")), None, "{rest}");
        }
    }
}
