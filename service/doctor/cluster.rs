//! A real request to the cluster with the token, and who let it in.

use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, Reply, harmless},
    clock::{self, Ahead},
    refusal,
    report::{Finding, Report, Step},
    revocation::{self, Door},
    server::Trial,
};
use crate::{support::text::quoted, tokens::extra};

/// The cluster as the kubeconfig's own user sees it, or why it cannot be.
pub type Admin = Result<Api, String>;

/// Discovery, which every user may read: agents and confined tokens too.
pub const PROBE: &str = "/api";

const JWT_MEND: &str = "take Brevet's issuer out of the apiserver's --oidc-issuer-url or --authentication-config: \
                        that authenticator runs before the webhook, and knows nothing of revocation";

pub async fn examine(
    options: &Options,
    report: &mut Report<'_>,
    anonymous: &Api,
    admin: &Admin,
    trial: &mut Trial,
    brevet_ahead: Option<Ahead>,
) {
    let (door, reply) = match enter(anonymous, admin, trial).await {
        Ok(entered) => entered,
        Err(finding) => {
            report.add(Step::Cluster, finding);
            return report.skip(&Step::OF_THE_TOKEN, "the cluster does not accept the token");
        }
    };
    let is_allowed = report.add(Step::Cluster, admitted(&door, &reply));
    report.add(Step::ClusterClock, clock::compare(("the cluster", reply.ahead), ("Brevet", brevet_ahead)));

    let reviewed = token_review(admin, trial, Value::Null).await;
    let is_checked =
        report.add(Step::Authenticator, authenticator(&door, trial, reviewed.as_ref().unwrap_or(&Value::Null)).await);
    if !is_allowed {
        return report.skip(&Step::OF_THE_TOKEN, "the cluster denies the token already");
    }
    if trial.claims.brevet.confined {
        report.add(Step::Confinement, confinement(&door.api, trial).await);
    }
    if !is_checked {
        return report.skip(&Step::OF_THE_TOKEN, "Brevet is not asked about the token, so revoking it changes nothing");
    }
    if !report.wants(Step::Revocation) {
        return report.leave_out(&[Step::Revocation, Step::Bypass]);
    }

    if let Some(measured) = revocation::measure(options, report, &door, trial).await {
        let uncached = async { token_review(admin, trial, past_the_caches(reviewed?, trial)).await }.await;
        measured.report(report, &door, uncached.as_ref().is_ok_and(|status| status["authenticated"] == true));
        report.add(Step::Bypass, bypass(uncached));
    }
    report.skip(&[Step::Bypass], "the token could not be revoked");
}

/// The `status` of the cluster's own TokenReview, which holds the error that a 401 leaves out.
async fn token_review(admin: &Admin, trial: &Trial, audiences: Value) -> Result<Value, String> {
    let spec = json!({"token": *trial.token, "audiences": audiences});
    Ok(admin.as_ref()?.review("authentication", "TokenReview", spec).await?.success()?["status"].take())
}

/// Both of the apiserver's caches are keyed by audiences too, so its own and one more get past them. After a refusal
/// there are none, and no yes is cached.
fn past_the_caches(mut reviewed: Value, trial: &Trial) -> Value {
    let mut audiences = reviewed["audiences"].take();
    if let Some(all) = audiences.as_array_mut() {
        all.push(format!("doctor-{}", trial.claims.jti).into());
    }
    audiences
}

async fn enter(anonymous: &Api, admin: &Admin, trial: &Trial) -> Result<(Door, Reply), Finding> {
    let Some(cluster) = &trial.claims.brevet.cluster else {
        let mend =
            "add the target to a cluster's `accepts` in Brevet's config; for a cloud's token, use --skip cluster";
        return Err(Finding::failed("target-not-accepted", "the token was issued for no cluster", mend));
    };
    let unreachable = |why| Finding::failed("cluster-unreachable", why, "check the cluster's address and its CA");
    let is_gate = anonymous.get(PROBE).await.map_err(unreachable)?.message().starts_with("brevet gate:");
    let api = anonymous.holding(&trial.token);
    let reply = api.get(PROBE).await.map_err(unreachable)?;
    match reply.status.as_u16() {
        200 => Ok((Door { api, is_gate }, reply)),
        _ if is_gate => Err(refusal::at_the_gate(&reply, cluster)),
        403 if reply.body["kind"] == "Status" => Ok((Door { api, is_gate }, reply)),
        401 => Err(refusal::at_the_apiserver(token_review(admin, trial, Value::Null).await, cluster)),
        _ => {
            let mend =
                "see that this is a healthy apiserver; a 500 can be its authorization webhook's URL, CA or caller";
            Err(Finding::failed("cluster-error", reply.complaint(), mend))
        }
    }
}

fn admitted(door: &Door, reply: &Reply) -> Finding {
    if !reply.status.is_success() {
        let mend = "the message names who is denied: check that the authorization webhook's URL has this cluster's \
                    name, that system:discovery is bound, and that no proxy drops the token";
        return Finding::failed("token-denied", reply.complaint(), mend);
    }
    Finding::passed(format!("{}{} accepts the token", if door.is_gate { "the gate at " } else { "" }, door.api.url))
}

/// Only Brevet's review puts `brevet.dev/state` in a user. `reviewed` serves where the token may not ask who it is.
async fn authenticator(door: &Door, trial: &Trial, reviewed: &Value) -> Finding {
    let own = door.api.review("authentication", "SelfSubjectReview", Value::Null).await.and_then(Reply::success);
    let user = match &own {
        Ok(review) => &review["status"]["userInfo"],
        Err(_) if !door.is_gate && reviewed["authenticated"] == true => &reviewed["user"],
        Err(why) => return Finding::skipped(format!("cannot ask who the user is: {why}")),
    };
    let name = user["username"].as_str().unwrap_or_default();
    let state = user["extra"][extra::STATE][0].as_str().unwrap_or_default();
    if name == trial.claims.sub && state.contains(&trial.claims.jti) {
        let through = if door.is_gate { "the gate" } else { "the webhook" };
        Finding::passed(format!("{through} lets it in, as {}", quoted(name)))
    } else if door.is_gate {
        let message = format!("the request ran as {}, and not as the token's user", quoted(name));
        let mend = "stop the gate: callers have its rights. Something behind it drops the Impersonate-* headers";
        Finding::failed("gate-not-impersonating", message, mend)
    } else {
        let message =
            format!("{} is let in by the built-in JWT authenticator, or a proxy, and not by Brevet", quoted(name));
        Finding::failed("jwt-authenticator", message, JWT_MEND)
    }
}

/// RBAC only ever has no opinion, so a denial is the webhook's.
async fn confinement(api: &Api, trial: &Trial) -> Finding {
    let elsewhere = if trial.claims.brevet.namespace == "default" { "kube-public" } else { "default" };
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

/// The built-in authenticator passes in silence over an issuer that it does not know, so a word from it shows that
/// it knows Brevet's, if only for other audiences.
fn bypass(uncached: Result<Value, String>) -> Finding {
    let status = match uncached {
        Ok(status) => status,
        Err(why) => return Finding::skipped(format!("cannot create a TokenReview: {why}")),
    };
    let error = status["error"].as_str().unwrap_or_default();
    if status["authenticated"] != true && !error.contains("oidc:") {
        Finding::passed("past its caches, no authenticator of the apiserver takes the revoked token")
    } else if status["user"]["extra"][extra::STATE].is_array() {
        let mend = "the replica that the apiserver asks must reach the same database: see its /readyz and its log";
        Finding::failed("revocation-unseen", "the cluster's webhook itself still accepts the revoked token", mend)
    } else if error.is_empty() {
        Finding::failed("jwt-authenticator", "the apiserver accepts the revoked token by itself", JWT_MEND)
    } else {
        let message = format!("the built-in JWT authenticator trusts Brevet for other tokens: {}", harmless(error));
        Finding::failed("jwt-authenticator", message, JWT_MEND)
    }
}
