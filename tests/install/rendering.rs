//! What the chart renders, and what it refuses to.

use serde_json::{Value, json};

use super::chart::{Objects, Release, helm, items, path, read, text};
use crate::harness::{Answer, Folder, Idp, Setup, assert_contains, brevet, run};

#[test]
fn the_chart_and_the_example_have_the_crates_version() {
    let (chart, version) = (Objects::parse(&read("helm/brevet/Chart.yaml")).0.remove(0), env!("CARGO_PKG_VERSION"));
    assert_eq!([&chart["version"], &chart["appVersion"]], [version; 2]);
    for sidecar in &items(&super::karmada::pod_spec()["containers"])[1..] {
        assert_eq!(sidecar["image"], format!("brevet:{version}"));
    }
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn the_chart_passes_lint() {
    helm(&["lint", "--strict", &path("helm/brevet"), "--values", &path("helm/brevet/examples/production.yaml")])
        .await
        .ok();
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn values_that_cannot_work_are_refused_with_the_fix() {
    let bare = Release::of(&[], json!({})).refusal().await;
    for fix in ["database.existingSecret", "seal.existingSecret", "tls.existingSecret"] {
        assert_contains(&bare, fix);
    }
    let cases = [
        ("trial", json!({"server": {"replicas": 2}}), "SQLite serves one replica"),
        ("trial", json!({"database": {"existingSecret": "postgres"}}), "set either database.existingSecret"),
        ("trial", json!({"config": {"database": "postgres://brevet:hunter2@db"}}), "the chart sets config.database"),
        ("trial", json!({"tls": {"source": "none", "existingSecret": ""}}), "set client.url"),
        ("trial", json!({"tls": {"source": "csr", "existingSecret": ""}}), "client.ca.existingConfigMap"),
        ("trial", json!({"projector": {"namespace": "team-a"}}), "'namespace' not allowed"),
        ("trial", json!({"projector": {"namespaces": [""]}}), "/projector/namespaces/0"),
        ("trial", json!({"projector": {"jwt": {"source": "secret"}}}), "set projector.jwt.existingSecret"),
        ("trial", json!({"include": {"files": {"team.yml": "rules: []"}}}), "name it NAME.yaml"),
        ("trial", json!({"approver": {"enabled": true}}), "nothing to approve"),
        ("trial", json!({"publicIngress": {"enabled": true}}), "config.issuer"),
        ("production", json!({"ingress": {"className": "public"}}), "every route would be public"),
        ("production", json!({"config": {"seal": {"file": "key"}}}), "not both"),
        ("gate", json!({"gate": {"cluster": ""}}), "set gate.cluster"),
        ("follower", json!({"follower": {"tlsSecret": ""}}), "follower.tlsSecret"),
        ("follower", json!({"follower": {"caller": {"tokenSecret": ""}}}), "no anonymous caller"),
        ("gate", json!({"client": {"url": "http://sts.example.com"}}), "/client/url"),
    ];
    for (example, changes, fix) in cases {
        let refusal = Release::of(&[example], changes).refusal().await;
        assert_contains(&refusal, fix);
        assert!(!refusal.contains("hunter2"));
    }
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn the_consoles_example_mounts_the_secret_where_its_config_looks_for_it() {
    let objects = Release::of(&["production", "console"], json!({})).render().await;
    let (config, folder) = (text(&objects.get("ConfigMap", "brevet")["data"]["brevet.yaml"]), Folder::default());
    run(brevet().args(["check", "--skip-files", "--config", &folder.write("brevet.yaml", config)])).await.ok();
    let pod = &objects.get("Deployment", "brevet")["spec"]["template"]["spec"];
    let named = |list: &Value| items(list).iter().find(|entry| entry["name"] == "console").unwrap().clone();
    let (mount, secret) = (named(&pod["containers"][0]["volumeMounts"]), named(&pod["volumes"])["secret"].take());
    assert_eq!(secret["secretName"], "brevet-console");
    let file = format!("{}/{}", text(&mount["mountPath"]), text(&secret["items"][0]["path"]));
    assert_contains(config, &format!("clientSecretFile: {file}\n"));
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn pods_are_replaced_only_for_what_a_reload_cannot_change() {
    let template = async |config: Value, restart: bool| {
        let changes = json!({"config": config, "server": {"restartOnConfigChange": restart}});
        Release::of(&["production"], changes).render().await.get("Deployment", "brevet")["spec"]["template"].clone()
    };
    let (before, rules) = (template(json!({}), false).await, json!({"rules": [], "tests": []}));
    assert_eq!(template(rules.clone(), false).await, before);
    assert_ne!(template(json!({"issuer": "https://other.example.com"}), false).await, before);
    assert_ne!(template(rules, true).await, template(json!({}), true).await);
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn clients_get_the_services_url_and_the_ca_without_a_private_key() {
    let changes =
        json!({"config": {"issuer": "https://sts.example.com/fleet/"}, "server": {"service": {"port": 8443}}});
    for (examples, secret, key) in
        [(&["trial"][..], "brevet-tls", "ca.crt"), (&["trial", "own-tls"], "brevet-signer", "tls.crt")]
    {
        let objects = Release::of(examples, changes.clone()).render().await;
        let pod = objects.pod("brevet-projector");
        assert!(items(&pod["containers"][0]["args"]).contains(&json!("--server=https://brevet.brevet.svc:8443/fleet")));
        let secrets: Vec<_> = items(&pod["volumes"]).iter().filter_map(|volume| volume.get("secret")).collect();
        assert_eq!(secrets, [&json!({"secretName": secret, "items": [{"key": key, "path": "ca.crt"}]})]);
    }
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn the_roles_are_those_of_the_manual() {
    let changes = json!({"projector": {"enabled": true}, "gate": {"enabled": true}});
    let objects = Release::of(&["gate"], changes).render().await;
    for component in ["projector", "gate"] {
        let page = read(&format!("docs/{component}.md"));
        let block = page.split("```yaml\n").find(|block| block.contains("kind: ClusterRole\n")).unwrap();
        let documented = Objects::parse(block.split_once("```").unwrap().0).0.remove(0);
        assert_eq!(objects.get("ClusterRole", &format!("brevet-{component}:brevet"))["rules"], documented["rules"]);
    }
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn a_gate_for_another_apiserver_gets_no_right_in_its_own_cluster() {
    let objects = Release::of(&["karmada-gate"], json!({})).render().await;
    assert!(objects.0.iter().all(|object| !text(&object["kind"]).contains("Role")));
    let pod = objects.pod("brevet-gate");
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert!(items(&pod["containers"][0]["args"]).contains(&json!("--kubeconfig=/etc/brevet/kubeconfig/kubeconfig")));
}

/// `helm upgrade --reuse-values` leaves out the keys that the installed chart did not have, as a null does.
#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn a_gate_renders_from_the_values_of_a_chart_that_had_no_kubeconfig_key() {
    for (example, missing) in [("gate", json!(null)), ("karmada-gate", json!({"key": null}))] {
        let reused = Release::of(&[example], json!({"gate": {"kubeconfig": missing}})).render().await;
        assert_eq!(reused.0, Release::of(&[example], json!({})).render().await.0);
    }
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn no_peers_for_metrics_means_nobody_rather_than_everybody() {
    let objects = Release::of(&["trial"], json!({"networkPolicy": {"metricsFrom": []}})).render().await;
    assert_eq!(objects.get("NetworkPolicy", "brevet")["spec"]["ingress"], json!([{"ports": [{"port": 8443}]}]));
    assert_eq!(objects.get("NetworkPolicy", "brevet-projector")["spec"]["ingress"], Value::Null);
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn the_public_ingress_has_discovery_and_the_keys_and_nothing_else() {
    let idp = Idp::start().await;
    for (issuer, base) in [("https://sts.example.com", ""), ("https://sts.example.com/fleet/one/", "/fleet/one")] {
        let objects = Release::of(&["production"], json!({"config": {"issuer": issuer}})).render().await;
        let spec = &objects.get("Ingress", "brevet-public")["spec"];
        let [rule] = items(&spec["rules"]) else { panic!("{spec}") };
        assert!(rule["host"] == "sts.example.com" && spec["defaultBackend"].is_null());
        assert!(items(&rule["http"]["paths"]).iter().all(|path| path["pathType"] == "Exact"));
        let paths: Vec<_> = items(&rule["http"]["paths"]).iter().map(|path| text(&path["path"])).collect();
        let routes = ["/.well-known/openid-configuration", "/.well-known/oauth-authorization-server", "/jwks"];
        let mut expected = routes.map(|route| format!("{base}{route}")).to_vec();
        expected.extend((!base.is_empty()).then(|| format!("/.well-known/oauth-authorization-server{base}")));
        assert_eq!(paths, expected);

        let server = Setup::new(&idp).set("issuer", issuer).start().await;
        let get = async |path: &str| {
            let url = format!("https://{}{path}", text(&server.setup.config["listen"]));
            Answer::to(server.http.get(url)).await.expect(200)
        };
        for discovery in &paths[..2] {
            assert_eq!(get(discovery).await["jwks_uri"], format!("https://sts.example.com{}", paths[2]));
        }
        assert!(get(paths[2]).await["keys"].is_array());
    }
}
