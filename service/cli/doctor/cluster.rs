//! Sending the cluster a real request with the token, and finding out which authenticator accepted it.

use serde_json::{Value, json};

use super::{
    Options,
    clock::{self, ClockOffset},
    refusal,
    report::{Finding, Report, Step},
    revocation::{self, TokenClient},
    server::TestToken,
};
use crate::{
    cli::kube_api::{Api, PROBE, Reply, sanitized},
    domain::{text::quoted, tokens::extra},
};

/// A client that signs in as the kubeconfig's own user, or the reason why there is none.
pub type Admin = Result<Api, String>;

const JWT_FIX: &str = "take Brevet's issuer out of the apiserver's --oidc-issuer-url or --authentication-config: \
                        that authenticator runs before the webhook, and knows nothing of revocation";

pub async fn examine(
    options: &Options,
    report: &mut Report<'_>,
    anonymous: &Api,
    admin: &Admin,
    test_token: &mut TestToken,
    brevet_offset: Option<ClockOffset>,
) {
    let (token_client, reply) = match first_request(anonymous, admin, test_token).await {
        Ok(answered) => answered,
        Err(finding) => {
            report.add(Step::Cluster, finding);
            return report.skip(&Step::TOKEN_STEPS, "the cluster does not accept the token");
        }
    };
    let is_allowed = report.add(Step::Cluster, admitted(&token_client, &reply));
    report.add(
        Step::ClusterClock,
        clock::compare(("the cluster", ClockOffset::of(&reply.headers, reply.asked)), ("Brevet", brevet_offset)),
    );

    let reviewed = token_review(admin, test_token, Value::Null).await;
    let is_checked = report.add(
        Step::Authenticator,
        authenticator(&token_client, test_token, reviewed.as_ref().unwrap_or(&Value::Null)).await,
    );
    if !is_allowed {
        return report.skip(&Step::TOKEN_STEPS, "the cluster denies the token already");
    }
    if test_token.claims.brevet.confined {
        report.add(Step::Confinement, confinement(&token_client.api, test_token).await);
    }
    if !is_checked {
        return report.skip(&Step::TOKEN_STEPS, "Brevet is not asked about the token, so revoking it changes nothing");
    }
    if !report.wants(Step::Revocation) {
        return report.leave_out(&[Step::Revocation, Step::Bypass]);
    }

    if let Some(measured) = revocation::measure(options, report, &token_client, test_token).await {
        let uncached = async { token_review(admin, test_token, uncached_audiences(reviewed?, test_token)).await }.await;
        measured.report(report, &token_client, uncached.as_ref().is_ok_and(|status| status["authenticated"] == true));
        report.add(Step::Bypass, bypass(uncached));
    }
    report.skip(&[Step::Bypass], "the token could not be revoked");
}

/// The `status` of the cluster's own TokenReview, which holds the error that a 401 leaves out.
async fn token_review(admin: &Admin, test_token: &TestToken, audiences: Value) -> Result<Value, String> {
    let spec = json!({"token": *test_token.token, "audiences": audiences});
    Ok(admin.as_ref()?.review("authentication", "TokenReview", spec).await?.success()?["status"].take())
}

/// Audiences that make a TokenReview miss both of the apiserver's token caches. Their keys include the audiences, so
/// this takes the apiserver's own from `reviewed`, and adds a unique one. If `reviewed` was a refusal it lists no
/// audiences, but then there is no cached acceptance to avoid.
fn uncached_audiences(reviewed: Value, test_token: &TestToken) -> Value {
    let mut audiences = reviewed["audiences"].clone();
    if let Some(all) = audiences.as_array_mut() {
        all.push(format!("doctor-{}", test_token.claims.jti).into());
    }
    audiences
}

async fn first_request(
    anonymous: &Api,
    admin: &Admin,
    test_token: &TestToken,
) -> Result<(TokenClient, Reply), Finding> {
    let Some(cluster) = &test_token.claims.brevet.cluster else {
        let fix = "add the target to a cluster's `accepts` in Brevet's config; for a cloud's token, use --skip cluster";
        return Err(Finding::failed("target-not-accepted", "the token was issued for no cluster", fix));
    };
    let unreachable = |why| Finding::failed("cluster-unreachable", why, "check the cluster's address and its CA");
    let is_gate = anonymous.get(PROBE).await.map_err(unreachable)?.message().starts_with("brevet gate:");
    let api = anonymous.with_token(&test_token.token);
    let reply = api.get(PROBE).await.map_err(unreachable)?;
    match reply.status.as_u16() {
        200 => Ok((TokenClient { api, is_gate }, reply)),
        _ if is_gate => Err(refusal::at_the_gate(&reply, cluster)),
        403 if reply.body["kind"] == "Status" => Ok((TokenClient { api, is_gate }, reply)),
        401 => Err(refusal::at_the_apiserver(token_review(admin, test_token, Value::Null).await, cluster)),
        _ => {
            let fix =
                "see that this is a healthy apiserver; a 500 can be its authorization webhook's URL, CA or caller";
            Err(Finding::failed("cluster-error", reply.error_text(), fix))
        }
    }
}

fn admitted(token_client: &TokenClient, reply: &Reply) -> Finding {
    if !reply.status.is_success() {
        let fix = "the message names who is denied: check that the authorization webhook's URL has this cluster's \
                    name, that system:discovery is bound, and that no proxy drops the token";
        return Finding::failed("token-denied", reply.error_text(), fix);
    }
    Finding::passed(format!(
        "{}{} accepts the token",
        if token_client.is_gate { "the gate at " } else { "" },
        token_client.api.url
    ))
}

/// Checks that it was Brevet that authenticated the token: only its review adds `brevet.dev/state` to a user. If the
/// token may not create a SelfSubjectReview, the user is taken from `reviewed`, the admin's TokenReview.
async fn authenticator(token_client: &TokenClient, test_token: &TestToken, reviewed: &Value) -> Finding {
    let own =
        token_client.api.review("authentication", "SelfSubjectReview", Value::Null).await.and_then(Reply::success);
    let user = match &own {
        Ok(review) => &review["status"]["userInfo"],
        Err(_) if !token_client.is_gate && reviewed["authenticated"] == true => &reviewed["user"],
        Err(why) => return Finding::skipped(format!("cannot ask who the user is: {why}")),
    };
    let name = user["username"].as_str().unwrap_or_default();
    let state = user["extra"][extra::STATE][0].as_str().unwrap_or_default();
    if name == test_token.claims.sub && state.contains(&test_token.claims.jti) {
        let through = if token_client.is_gate { "the gate" } else { "the webhook" };
        Finding::passed(format!("{through} lets it in, as {}", quoted(name)))
    } else if token_client.is_gate {
        let message = format!("the request ran as {}, and not as the token's user", quoted(name));
        let fix = "stop the gate: callers have its rights. Something behind it drops the Impersonate-* headers";
        Finding::failed("gate-not-impersonating", message, fix)
    } else {
        let message =
            format!("{} is let in by the built-in JWT authenticator, or a proxy, and not by Brevet", quoted(name));
        Finding::failed("jwt-authenticator", message, JWT_FIX)
    }
}

/// Checks that the token is denied outside its namespace. RBAC never answers `denied`, only "allowed" or "no opinion",
/// so a denial proves that the authorization webhook was asked.
async fn confinement(api: &Api, test_token: &TestToken) -> Finding {
    let elsewhere = if test_token.claims.brevet.namespace == "default" { "kube-public" } else { "default" };
    let spec = json!({"resourceAttributes": {"namespace": elsewhere, "verb": "get", "resource": "configmaps"}});
    match api.review("authorization", "SelfSubjectAccessReview", spec).await.and_then(Reply::success) {
        Ok(review) if review["status"]["denied"] == true => Finding::passed("it is denied outside its namespace"),
        Ok(_) => Finding::failed(
            "authorization-not-wired",
            format!("the token is confined, but nothing denies it in the namespace {elsewhere}"),
            "give the apiserver the authorization flags from `brevet setup`, with the webhook before RBAC, and see \
             that the cluster is not `auditOnly`",
        ),
        Err(why) => Finding::skipped(why),
    }
}

/// Checks that no authenticator accepts the revoked token once the caches are avoided.
///
/// The apiserver's built-in JWT authenticator silently ignores an issuer that it does not know. So an `oidc:` error
/// shows that it trusts Brevet's issuer, even if only for other audiences.
fn bypass(uncached: Result<Value, String>) -> Finding {
    let status = match uncached {
        Ok(status) => status,
        Err(why) => return Finding::skipped(format!("cannot create a TokenReview: {why}")),
    };
    let error = status["error"].as_str().unwrap_or_default();
    if status["authenticated"] != true && !error.contains("oidc:") {
        Finding::passed("past its caches, no authenticator of the apiserver takes the revoked token")
    } else if status["user"]["extra"][extra::STATE].is_array() {
        let fix = "the replica that the apiserver asks must reach the same database: see its /readyz and its log";
        Finding::failed("revocation-unseen", "the cluster's webhook itself still accepts the revoked token", fix)
    } else if error.is_empty() {
        Finding::failed("jwt-authenticator", "the apiserver accepts the revoked token by itself", JWT_FIX)
    } else {
        let message = format!("the built-in JWT authenticator trusts Brevet for other tokens: {}", sanitized(error));
        Finding::failed("jwt-authenticator", message, JWT_FIX)
    }
}
