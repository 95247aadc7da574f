//! A member's owner decides what its apiserver answers. No real one answers like this, so a small server stands in.

use axum::{
    Json, Router,
    http::{StatusCode, Uri},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::Fleet;
use crate::harness::{Output, apiserver::kubeconfig, assert_contains, idp::rsa_jwk, run};

const NAMESPACE: &str = "/api/v1/namespaces/kube-system";
const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";
const KEYS: &str = "/openid/v1/jwks";

/// Runs `join` against a member that is in order, but for its answer at this path.
async fn join(fleet: &Fleet, path: &str, answer: Value, flags: &[&str]) -> Output {
    let mut pages = json!({
        NAMESPACE: {"metadata": {"uid": "1"}},
        "/.well-known/openid-configuration": {"issuer": "https://kubernetes.default.svc"},
        KEYS: {"keys": [rsa_jwk("member")]},
    });
    pages[path] = answer;
    let routes = Router::new().fallback(move |uri: Uri| {
        let query = uri.query().unwrap_or_default();
        let (is_list, selects) = (query.contains("limit="), query.contains("Selector="));
        let page = pages
            .get(uri.path())
            .filter(|_| !selects)
            .cloned()
            .or(is_list.then(|| json!({"kind": "List", "items": []})));
        std::future::ready(page.map(Json).ok_or(StatusCode::NOT_FOUND))
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = kubeconfig(&format!("http://{}", listener.local_addr().unwrap()), None, json!({}));
    let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
    let folder = &fleet.server.setup.folder;
    let mut command = fleet.command(&["join", "lab", "--mode", "pull", "--image", "brevet", "--agent-image", "agent"]);
    command.args(["--keys", "copy", "--member-kubeconfig", &folder.write("hostile.kubeconfig", config)]);
    let output = run(command.args(flags)).await;
    server.abort();
    assert!(!output.stderr.contains("panicked"), "{output:?}");
    output
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn join_takes_nothing_odd_or_large_from_a_member() {
    let fleet = Fleet::start(false).await;
    let (members, out) = (fleet.server.setup.folder.path("members"), fleet.server.setup.folder.path("out"));
    let many: Vec<_> = (0..100).map(|number| rsa_jwk(&number.to_string())).collect();
    for (path, answer, words) in [
        (NAMESPACE, json!(["text"]), "the answer is not JSON"),
        (DEPLOYMENTS, json!("a login page"), "does not answer as an apiserver does"),
        (KEYS, json!({"keys": 7}), "publishes no issuer or no key"),
        (KEYS, json!({"keys": many}), "over 16 KiB"),
    ] {
        assert_contains(&join(&fleet, path, answer, &["--members-dir", &members]).await.failed(), words);
        assert_eq!(fleet.member_file("lab.yaml"), None);
    }

    let padded = json!({"keys": [rsa_jwk("member")], "padding": "x".repeat(100_000)});
    join(&fleet, KEYS, padded, &["--out", &out]).await.ok();
    assert!(!fleet.server.setup.folder.read("out/members/lab.jwks").contains("padding"));

    // `join` writes into an agent's Deployment, so it adopts only one whose parts have the right types.
    for (annotations, is_adopted) in [(json!({}), true), (json!("text"), false)] {
        let agent = json!({"name": "agent", "command": ["agent", "--cluster-name=lab", "--karmada-kubeconfig=/k"]});
        let template = json!({"metadata": {"annotations": annotations}, "spec": {"containers": [agent]}});
        let deployment =
            json!({"metadata": {"namespace": "theirs", "name": "odd"}, "spec": {"selector": {}, "template": template}});
        let list = json!({"kind": "DeploymentList", "items": [7, deployment]});
        let plan = join(&fleet, DEPLOYMENTS, list, &["--members-dir", &members, "--dry-run"]).await.ok();
        assert_eq!(plan.contains("Deployment theirs/odd"), is_adopted, "{plan}");
    }
}
