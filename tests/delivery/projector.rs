//! `brevet projector` against a real apiserver. Each scenario has a namespace and a projector of its own.

use std::time::Instant;

use futures_util::future::{FutureExt, join_all};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, jwk::JwkSet};
use serde_json::{Value, json};

use super::{
    races,
    secrets::{Namespace, Projector, control_plane, rule, value},
};
use crate::harness::{
    Answer, Apiserver, Brevet, Idp, Setup, assert_contains, claims_of, eventually, idp::LARGE_TOKEN_GROUPS, until,
};

pub struct World {
    pub idp: Idp,
    pub server: Brevet,
    pub cluster: Apiserver,
}

/// Secrets named `long*` get 15 minutes and `short*` 4 s, both at the cluster `west`. `east` takes `long-east` too.
fn setup(idp: &Idp) -> Setup {
    let mut azure = rule("azure", &["*/azure"], "15m");
    (azure["audience"], azure["algorithm"]) = ("'api://AzureADTokenExchange'".into(), "RS256".into());
    let mut shared = rule("shared", &["*/shared"], "15m");
    shared["username"] = "'everyone'".into();
    let mut large = rule("large", &["*/long-token"], "15m");
    large["groups"] = LARGE_TOKEN_GROUPS.into();
    let rules = json!([large, rule("long", &["*/long*"], "15m"), rule("short", &["*/short*"], "4s"), azure, shared]);
    let clusters =
        json!([{"name": "west", "accepts": ["*/long*", "*/short*"]}, {"name": "east", "accepts": ["*/long-east"]}]);
    Setup::new(idp).set("rules", rules).set("clusters", clusters)
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn the_projector_keeps_secrets_filled_under_its_least_rbac() {
    let idp = Idp::start().await;
    let world = &World { server: setup(&idp).start().await, cluster: control_plane().await, idp };
    join_all([
        only_its_own_key_and_annotations_are_written(world).boxed_local(),
        annotations_pick_the_key_and_the_cluster(world).boxed_local(),
        secrets_that_cannot_be_filled_say_why_and_hold_up_no_other(world).boxed_local(),
        renewal_stops_when_the_label_or_the_secret_goes(world).boxed_local(),
        an_outage_loses_nothing_and_is_not_hammered(world).boxed_local(),
        a_token_of_nearly_48_kib_is_written(world).boxed_local(),
        a_cloud_token_verifies_from_discovery_alone(world).boxed_local(),
        a_broken_source_is_not_run_once_for_each_secret(world).boxed_local(),
        missing_rights_show_in_readiness(world).boxed_local(),
        unreadable_metadata_stops_nothing(world).boxed_local(),
        a_rate_limited_namespace_holds_up_no_other(world).boxed_local(),
        races::a_conflict_loses_neither_write(world).boxed_local(),
        races::a_write_in_flight_reaches_no_secret_that_has_left(world).boxed_local(),
        races::a_fight_over_the_key_is_slowed_and_reported(world).boxed_local(),
        races::replicas_adopt_each_others_tokens_and_take_over(world).boxed_local(),
    ])
    .await;
    // Last, since this projector serves every namespace.
    a_user_name_in_two_namespaces_is_warned_of(world).await;
}

async fn only_its_own_key_and_annotations_are_written(World { idp, server, cluster }: &World) {
    let (namespace, unserved) = (Namespace::new(cluster, "own").await, Namespace::new(cluster, "unserved").await);
    let outside = unserved.add("long", json!({})).await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": "1"});
    let annotations = json!({"note": "kept", "brevet.dev/issued-for": "unserved/long"});
    let metadata = json!({"ownerReferences": [owner], "annotations": annotations, "labels": {"app": "x"}});
    let before =
        namespace.add("long", json!({"metadata": metadata, "stringData": {"caBundle": "CA", "token": "old"}})).await;
    let projector = namespace.projector(idp, server).await;

    let token = namespace.next_token("long", "old").await;
    assert!(server.accepts("west", &token).await);
    assert_eq!(claims_of(&token)["aud"], "own-long");
    let after = namespace.get("long").await;
    for kept in ["/data/caBundle", "/metadata/ownerReferences", "/metadata/labels", "/metadata/annotations/note"] {
        assert_eq!(after.pointer(kept).unwrap(), before.pointer(kept).unwrap(), "{kept}");
    }
    assert_eq!(after["metadata"]["annotations"]["brevet.dev/token-id"], claims_of(&token)["jti"]);
    assert_contains(&namespace.event("long", "Filled").await, "'own:long'");
    projector.get("/readyz").await.expect(200);
    assert_eq!(unserved.get("long").await, outside);
    assert!(!projector.process.stderr().contains("eyJ"));
}

async fn unreadable_metadata_stops_nothing(World { idp, server, cluster }: &World) {
    let (namespace, path) = (Namespace::new(cluster, "odd").await, "/api/v1/namespaces/odd/secrets");
    let plant = async |name: &str| {
        let fields = crate::harness::apiserver::unparsable_managed_fields("v1");
        let metadata = json!({"name": name, "labels": {"brevet.dev/token": "true"}, "managedFields": fields});
        cluster
            .request(&cluster.admin_token, "POST", path, Some(json!({ "metadata": metadata })))
            .await
            .says(201, "9999-12-31");
    };
    plant("long-listed").await;
    let projector = namespace.projector(idp, server).await;
    until("the listed Secret to be filled", async || projector.renewals("ok").await == 1).await;
    plant("long-watched").await;
    until("the watched Secret to be filled", async || projector.renewals("ok").await == 2).await;
    // The last scenario's tools would choke on them.
    cluster.request(&cluster.admin_token, "DELETE", path, None).await.expect(200);
}

async fn annotations_pick_the_key_and_the_cluster(World { idp, server, cluster }: &World) {
    let namespace = Namespace::new(cluster, "picks").await;
    let _projector = namespace.projector(idp, server).await;
    let pick = json!({"metadata": {"annotations": {"brevet.dev/cluster": "east", "brevet.dev/key": "jwt"}}});
    namespace.add("long-east", json!({})).await;
    let first = namespace.next_token("long-east", "").await;
    namespace.patch("long-east", pick.clone()).await;
    let token = eventually("the other key", async || value(&namespace.get("long-east").await, "jwt")).await;
    assert!(server.accepts("east", &token).await && !server.accepts("west", &token).await);
    assert_eq!(value(&namespace.get("long-east").await, "token"), Some(first));

    let refused = namespace.add("long-west", pick).await;
    assert_contains(&namespace.event("long-west", "Refused").await, "east");
    assert_eq!(namespace.get("long-west").await, refused);
}

async fn secrets_that_cannot_be_filled_say_why_and_hold_up_no_other(World { idp, server, cluster }: &World) {
    let namespace = Namespace::new(cluster, "refusals").await;
    let account = json!({"annotations": {"kubernetes.io/service-account.name": "projector"}});
    let mut cases = [
        ("payroll", json!({}), "Refused", "refusals/payroll"),
        ("long-frozen", json!({"immutable": true}), "Unfillable", "immutable"),
        (
            "long-sa",
            json!({"type": "kubernetes.io/service-account-token", "metadata": account}),
            "Unfillable",
            "Opaque",
        ),
        ("long-bad", json!({"metadata": {"annotations": {"brevet.dev/cluster": "a/b"}}}), "Unfillable", "'a/b'"),
    ];
    for (name, secret, ..) in &mut cases {
        secret["stringData"] = json!({"token": "static"});
        *secret = namespace.add(name, secret.take()).await;
    }
    namespace.add("short", json!({})).await;
    let (started, projector) = (Instant::now(), namespace.projector(idp, server).await);
    until("renewals of the good Secret", async || projector.renewals("ok").await >= 4).await;
    for (name, secret, reason, words) in &cases {
        assert_contains(&namespace.event(name, reason).await, words);
        assert_eq!(namespace.get(name).await, *secret);
    }
    assert_eq!(namespace.events("payroll", "Refused").await.len(), 1);
    assert_backs_off(projector.renewals("refused").await, started);
    assert_eq!(projector.renewals("write_failed").await, 0);
    assert_eq!(projector.secrets("failing").await, 4);
}

async fn renewal_stops_when_the_label_or_the_secret_goes(World { idp, server, cluster }: &World) {
    let namespace = Namespace::new(cluster, "stops").await;
    for name in ["short", "short-unlabelled", "short-deleted"] {
        namespace.add(name, json!({})).await;
    }
    let projector = namespace.projector(idp, server).await;
    projector.until_fresh(3).await;
    let left = namespace.patch("short-unlabelled", json!({"metadata": {"labels": null}})).await;
    namespace.request("DELETE", "short-deleted", None).await.expect(200);
    let mut token = String::new();
    for _ in 0..4 {
        token = namespace.next_token("short", &token).await;
    }
    assert!(value(&left, "token").is_some());
    assert_eq!(namespace.get("short-unlabelled").await, left);
    namespace.request("GET", "short-deleted", None).await.expect(404);
    assert_eq!((projector.secrets("fresh").await, projector.secrets("failing").await), (1, 0));
}

async fn an_outage_loses_nothing_and_is_not_hammered(World { idp, cluster, .. }: &World) {
    let mut server = setup(idp).set("rules", json!([rule("all", &["*/long"], "12s")])).start().await;
    let namespace = Namespace::new(cluster, "outage").await;
    namespace.add("long", json!({})).await;
    let projector = namespace.projector(idp, &server).await;
    projector.until_fresh(1).await;
    server.process.kill();
    let started = Instant::now();
    until("a failure", async || projector.secrets("failing").await == 1).await;
    let during = namespace.get("long").await;
    assert_contains(&namespace.event("long", "Expired").await, "cannot reach");
    assert_contains(&projector.process.stderr(), "; the old token has ");
    // Retries get more frequent as the token runs out, but never to more than two a second.
    assert!(projector.renewals("unavailable").await as f64 <= 2.0 * started.elapsed().as_secs_f64() + 1.0);
    assert_eq!(projector.metric("expired_secrets").await, 1);
    assert_eq!(namespace.get("long").await, during);
    server.restart().await;
    namespace.next_token("long", &value(&during, "token").unwrap()).await;
    projector.until_fresh(1).await;
}

async fn a_token_of_nearly_48_kib_is_written(World { idp, server, cluster }: &World) {
    let namespace = Namespace::new(cluster, "large").await;
    namespace.add("long-token", json!({})).await;
    let jwt = server.setup.folder.write("large-jwt", idp.jwt_for_large_token("projector"));
    let flags = ["--kubeconfig", &namespace.kubeconfig(), "--namespace", "large", "--from-file", &jwt];
    let projector = Projector::start(idp, server, &flags).await;
    let token = namespace.next_token("long-token", "").await;
    assert!(token.len() > 47 << 10 && server.accepts("west", &token).await);
    projector.until_fresh(1).await;
}

async fn a_cloud_token_verifies_from_discovery_alone(World { idp, server, cluster }: &World) {
    let namespace = Namespace::new(cluster, "seed").await;
    namespace.add("azure", json!({})).await;
    let _projector = namespace.projector(idp, server).await;
    let token = namespace.next_token("azure", "").await;

    let discovery = server.get("/.well-known/openid-configuration").await.expect(200);
    assert!(discovery["id_token_signing_alg_values_supported"].as_array().unwrap().contains(&json!("RS256")));
    let keys = Answer::to(server.http.get(discovery["jwks_uri"].as_str().unwrap())).await.expect(200);
    let keys: JwkSet = serde_json::from_value(keys).unwrap();
    let key = keys.find(&jsonwebtoken::decode_header(&token).unwrap().kid.unwrap()).unwrap();
    let mut validation = Validation::new(Algorithm::RS256);
    validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    validation.set_issuer(&[discovery["issuer"].as_str().unwrap()]);
    validation.set_audience(&["api://AzureADTokenExchange"]);
    let verified = jsonwebtoken::decode::<Value>(&token, &DecodingKey::from_jwk(key).unwrap(), &validation).unwrap();
    assert_eq!(verified.claims["sub"], "seed:azure");
    assert!(!server.accepts("west", &token).await);
}

async fn a_broken_source_is_not_run_once_for_each_secret(World { idp, server, cluster }: &World) {
    let namespace = Namespace::new(cluster, "source").await;
    for number in 0..20 {
        namespace.add(&format!("long-{number}"), json!({})).await;
    }
    let (files, kubeconfig, started) = (&cluster.folder, namespace.kubeconfig(), Instant::now());
    let command = format!("echo >> {}; cat {}", files.path("runs"), files.path("source-jwt"));
    let flags = ["--kubeconfig", &kubeconfig, "--namespace", "source", "--from-command", &command];
    let projector = Projector::start(idp, server, &flags).await;
    assert_contains(&namespace.event("long-0", "RenewalFailed").await, "--from-command failed");
    files.write("source-jwt", idp.jwt(json!({"sub": "projector", "exp": 1})));
    until("the expired JWT to be tried", async || projector.renewals("company_jwt").await >= 80).await;
    files.write("source-jwt", idp.jwt(json!({"sub": "projector"})));
    projector.until_fresh(20).await;
    assert!(files.read("runs").len() as u64 <= started.elapsed().as_secs() / 2 + 1);
}

async fn missing_rights_show_in_readiness(World { idp, server, cluster }: &World) {
    let kubeconfig = Namespace::new(cluster, "narrow").await.kubeconfig();
    let projector =
        Projector::start(idp, server, &["--kubeconfig", &kubeconfig, "--namespace", "narrow,default"]).await;
    projector.process.logged("cannot watch").await;
    projector.get("/readyz").await.says(503, "forbidden");
    projector.get("/healthz").await.expect(200);
}

async fn a_rate_limited_namespace_holds_up_no_other(World { idp, cluster, .. }: &World) {
    let server = setup(idp).set("rateLimit", json!({"perSubject": "1/h"})).start().await;
    let (busy, quiet) = (Namespace::new(cluster, "busy").await, Namespace::new(cluster, "quiet").await);
    busy.bind_everywhere().await;
    for number in 0..30 {
        busy.add(&format!("long-{number}"), json!({})).await;
    }
    let flags = ["--kubeconfig", &busy.kubeconfig(), "--namespace", "busy", "--namespace", "quiet"];
    let projector = Projector::start(idp, &server, &flags).await;
    until("the rate limit", async || projector.renewals("rate_limited").await > 0).await;
    quiet.add("long", json!({})).await;
    projector.until_fresh(2).await;
    assert!(server.accepts("west", &quiet.next_token("long", "").await).await);
    assert!(projector.renewals("rate_limited").await <= 8, "only those already under way may meet the limit");
}

async fn a_user_name_in_two_namespaces_is_warned_of(World { idp, server, cluster }: &World) {
    let (first, second) = (Namespace::new(cluster, "first").await, Namespace::new(cluster, "second").await);
    first.bind_everywhere().await;
    first.add("shared", json!({})).await;
    let projector = Projector::start(idp, server, &["--kubeconfig", &first.kubeconfig()]).await;
    first.event("shared", "Filled").await;
    assert_eq!(projector.metric("shared_usernames").await, 0);
    second.add("shared", json!({})).await;
    let warning = second.event("shared", "SharedUsername").await;
    assert!(warning.contains("'everyone'") && !warning.contains("first"), "{warning}");
    assert_eq!(projector.metric("shared_usernames").await, 1);
    first.request("DELETE", "shared", None).await.expect(200);
    until("the warning to clear", async || projector.metric("shared_usernames").await == 0).await;
}

/// Asserts that retries back off. There may be no more attempts than fit between waits that start at half a second and
/// double, however slow the machine is.
#[track_caller]
pub fn assert_backs_off(attempts: usize, since: Instant) {
    let seconds = since.elapsed().as_secs_f64();
    assert!(attempts as f64 <= (2.0 * seconds + 1.0).log2() + 1.0 + seconds / 15.0, "{attempts} in {seconds} s");
}
