//! The main job, on real apiservers with real kubectl.

use serde_json::{Value, json};

use super::{TARGET, jti};
use crate::harness::{Apiserver, Brevet, Idp, Postgres, Setup, assert_contains, claims_of, until};

const RBAC: &str = r#"
{apiVersion: v1, kind: List, items: [
  {apiVersion: v1, kind: Namespace, metadata: {name: team-a}},
  {apiVersion: v1, kind: Namespace, metadata: {name: team-b}},
  {apiVersion: v1, kind: ServiceAccount, metadata: {name: ci, namespace: team-a}},
  {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant, namespace: team-a},
   roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin},
   subjects: [{kind: Group, name: "brevet:namespace:team-a"}]}]}
"#;

#[tokio::test]
#[ignore = "needs Postgres, etcd, kube-apiserver and kubectl: tests/run"]
async fn a_token_works_on_one_apiserver_until_it_is_revoked() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let setup = Setup::new(&idp).set("database", postgres.url());
    setup.folder.write("caller", "apiserver-secret\n");
    let setup =
        setup.with("clusters", json!({"name": "second", "accepts": ["*/deployer"], "callerTokenFile": "caller"}));
    let mut brevet = setup
        .with("rules", json!({"name": "outside", "trust": "corp", "targets": ["*/oidc"], "when": true}))
        .start()
        .await;

    let (first_flags, second_flags) = (brevet.apiserver_flags("karmada"), second_flags(&brevet));
    let (first, second) = tokio::join!(Apiserver::start(&first_flags), Apiserver::start(&second_flags));
    tokio::join!(first.apply(RBAC), second.apply(RBAC));

    kubectl_works_in_its_own_namespace_and_cluster(&idp, &brevet, &first, &second).await;
    the_built_in_jwt_authenticator_verifies_a_token(&idp, &brevet, &second).await;
    a_service_account_token_is_a_company_jwt(&mut brevet, &first).await;
    a_revoked_token_gets_401_once_the_apiservers_cache_has_passed(&idp, &brevet, &first).await;
}

/// v1, where the first uses the default v1beta1; a caller token; and the built-in authenticator for one audience.
fn second_flags(brevet: &Brevet) -> Vec<String> {
    let issuer =
        json!({"url": brevet.url, "audiences": ["team-a-oidc"], "certificateAuthority": brevet.setup.ca.cert_pem});
    let mappings = json!({"username": {"claim": "sub", "prefix": "oidc:"}});
    let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [{"issuer": issuer, "claimMappings": mappings}]});
    let webhook = brevet.webhook_kubeconfig("second", "tokenreview", json!({"token": "apiserver-secret"}));
    vec![
        format!("--authentication-token-webhook-config-file={webhook}"),
        "--authentication-token-webhook-version=v1".to_owned(),
        format!("--authentication-config={}", brevet.setup.folder.write("authentication.json", config.to_string())),
    ]
}

async fn kubectl_works_in_its_own_namespace_and_cluster(
    idp: &Idp,
    brevet: &Brevet,
    first: &Apiserver,
    second: &Apiserver,
) {
    for (target, own, other) in [(TARGET, first, second), ("team-a/deployer@second", second, first)] {
        let token = brevet.token(&idp.jwt(json!({})), target).await;
        own.kubectl(&token, &["-n", "team-a", "create", "configmap", "mine"]).await.ok();
        assert_contains(
            &own.kubectl(&token, &["-n", "team-b", "get", "configmaps"]).await.failed(),
            r#"User "corp:ci" cannot list"#,
        );
        assert_eq!(other.request(&token, "GET", "/api/v1/namespaces/team-a/configmaps", None).await.status, 401);
        let me: Value =
            serde_json::from_str(&own.kubectl(&token, &["auth", "whoami", "-o", "json"]).await.ok()).unwrap();
        let id = format!("JTI={}", jti(&token).as_str().unwrap());
        assert_eq!(me["status"]["userInfo"]["extra"]["authentication.kubernetes.io/credential-id"], json!([id]));
    }
}

async fn the_built_in_jwt_authenticator_verifies_a_token(idp: &Idp, brevet: &Brevet, second: &Apiserver) {
    let token = brevet.token(&idp.jwt(json!({})), "team-a/oidc").await;
    until("the authenticator to start", async || second.request(&token, "GET", "/api", None).await.status == 200).await;
    assert_contains(&second.kubectl(&token, &["auth", "whoami"]).await.ok(), "oidc:corp:ci");
}

async fn a_service_account_token_is_a_company_jwt(brevet: &mut Brevet, cluster: &Apiserver) {
    let account =
        async |audience: &[&str]| cluster.admin(&[&["-n", "team-a", "create", "token", "ci"], audience].concat()).await;
    let (bearer, ca) = (brevet.setup.folder.write("bearer", account(&[]).await), cluster.folder.path("ca.crt"));
    let trust =
        json!({"name": "cluster", "issuer": cluster.url, "audiences": ["brevet"], "caFile": ca, "bearerFile": bearer});
    let rule = json!({"name": "accounts", "trust": "cluster", "targets": ["*/deployer"], "when": "claims['kubernetes.io'].namespace == target.namespace"});
    brevet.setup.config["trust"].as_array_mut().unwrap().push(trust);
    brevet.setup.config["rules"].as_array_mut().unwrap().push(rule);
    brevet.restart().await;

    let jwt = account(&["--audience", "brevet"]).await;
    let token = brevet.token(&jwt, TARGET).await;
    assert_eq!(claims_of(&token)["sub"], "cluster:system:serviceaccount:team-a:ci");
    cluster.kubectl(&token, &["-n", "team-a", "get", "configmaps"]).await.ok();
    brevet.exchange(&jwt, "team-b/deployer").await.says(400, "invalid_target");
    brevet.exchange(&account(&[]).await, TARGET).await.says(400, "not for Brevet");
}

async fn a_revoked_token_gets_401_once_the_apiservers_cache_has_passed(
    idp: &Idp,
    brevet: &Brevet,
    cluster: &Apiserver,
) {
    let token = brevet.token(&idp.jwt(json!({})), TARGET).await;
    let status =
        async |token: &str| cluster.request(token, "GET", "/api/v1/namespaces/team-a/configmaps", None).await.status;
    assert_eq!(status(&token).await, 200);
    brevet.revoke(&brevet.admin_token(idp).await, json!({"target": TARGET})).await;
    assert_eq!(status(&brevet.token(&idp.jwt(json!({})), TARGET).await).await, 200);
    tokio::time::sleep(std::time::Duration::from_millis(10_100)).await;
    assert_eq!(status(&token).await, 401);
}
