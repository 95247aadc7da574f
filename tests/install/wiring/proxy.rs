//! What lets Karmada's cluster proxy pass on a token's groups. `tests/karmada` has the proxy itself.

use serde_json::{Value, json};

use super::{OUT, documents, setup};
use crate::{
    harness::{Apiserver, Idp, Setup},
    install::chart::{Objects, read},
};

const PROXY: &str = "/apis/cluster.karmada.io/v1alpha1/clusters/member1/proxy/version";

/// The role in the manual that has this name.
fn documented(name: &str) -> Value {
    let page = read("docs/karmada.md");
    let block = page.split("<<EOF\n").find(|block| block.contains(&format!("metadata: {{name: {name}}}"))).unwrap();
    Objects::parse(block.split_once("EOF").unwrap().0).0.remove(0)
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn a_namespaces_binding_for_the_cluster_proxy_opens_it_to_nobody() {
    let idp = Idp::start().await;
    let server = Setup::new(&idp).start().await;
    let (folder, flags) = (&server.setup.folder, ["--cluster", "karmada", "--target", "team-a/deployer"]);
    setup(&server.setup, "plain", &flags).await.ok();
    assert!(!folder.read("plain/rbac.yaml").contains("clusters/proxy"));
    setup(&server.setup, OUT, &[&flags[..], &["--for", "karmada-operator"]].concat()).await.ok();
    let written = Objects(documents(folder, "out/rbac.yaml"));
    assert_eq!(written.get("ClusterRole", "brevet-proxied-group"), &documented("brevet-proxied-group"));
    let binding = written.get("ClusterRoleBinding", "brevet-proxied-group:team-a");
    assert_eq!(binding["subjects"][0]["name"], "brevet:namespace:team-a");

    let apiserver = Apiserver::start(&server.apiserver_flags("karmada")).await;
    apiserver.admin(&["create", "namespace", "team-a"]).await;
    apiserver.admin(&["apply", "-f", &folder.path("out/rbac.yaml")]).await;
    apiserver.apply(&documented("proxy-member1").to_string()).await;
    apiserver.admin(&["create", "clusterrolebinding", "ci", "--clusterrole=proxy-member1", "--user=corp:ci"]).await;
    let bound = server.token(&idp.jwt(json!({})), "team-a/deployer").await;
    let colleague = server.token(&idp.jwt(json!({"sub": "colleague"})), "team-a/deployer").await;
    // No Karmada is here, so a request that is allowed finds nothing.
    let is_allowed = async || apiserver.request(&bound, "GET", PROXY, None).await.status == 404;
    crate::harness::until("the user's own binding", is_allowed).await;
    for method in ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "be-impersonated"] {
        apiserver.request(&colleague, method, PROXY, None).await.expect(403);
    }
}
