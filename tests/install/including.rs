//! The files that the chart has the config include: from values, from existing ConfigMaps, and from `brevet join`.

use std::fs;

use serde_json::{Value, json};

use super::{
    chart::{Objects, Release, items, text, tls_secret},
    kubelet::Node,
};
use crate::harness::{Answer, Ca, Folder, Idp, brevet::exchange_form, http_client, run, until};

fn config(objects: &Objects) -> Value {
    Objects::parse(text(&objects.get("ConfigMap", "brevet")["data"]["brevet.yaml"])).0.remove(0)
}

fn config_maps(objects: &Objects) -> Value {
    items(&objects.pod("brevet")["volumes"]).iter().filter_map(|volume| volume.get("configMap").cloned()).collect()
}

fn team(name: &str) -> Value {
    json!({"rules": [{"name": name, "trust": "corp", "targets": [format!("{name}/deployer")], "when": true}]})
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn files_from_values_and_config_maps_count_and_change_with_no_restart() {
    let (idp, ca) = (Idp::start().await, Ca::new("brevet"));
    let values = json!({
        "server": {"mountServiceAccountToken": false}, "projector": {"enabled": false},
        "include": {
            "files": {"a.yaml": team("team-a"), "b.yaml": team("team-b").to_string(), "notes.txt": "not: [yaml"},
            "configMaps": ["teams.example.com"],
        },
        "config": {
            "trust": [{"name": "corp", "issuer": idp.url, "audiences": ["brevet"]}], "rules": [], "tests": [],
            "clusters": [{"name": "karmada", "accepts": ["*/deployer"]}],
            "karmada": {"cluster": "karmada", "projector": {"trust": "corp", "subject": "ci"}},
            "members": [{"name": "member1", "mode": "push"}],
        },
    });
    let mut objects = Release::of(&["trial"], values).render().await;
    let data = json!({"c.yaml": team("team-c").to_string()});
    objects.0.push(json!({"kind": "ConfigMap", "metadata": {"name": "teams.example.com"}, "data": data}));
    objects.0.push(tls_secret("brevet-tls", &ca));
    let node = Node { objects: &objects, cluster: None, disk: &Folder::default(), api_port: None };
    let mut pod = node.admit(objects.pod("brevet")).await;
    pod.start().await;

    let (http, jwt) = (http_client(Some(&ca.cert_pem)).build().unwrap(), idp.jwt(json!({})));
    let url = format!("https://127.0.0.1:{}/token", pod.port(8443));
    let status = async |target: &str| Answer::to(http.post(&url).form(&exchange_form(&jwt, target))).await.status;
    for target in ["team-a/deployer", "team-b/deployer", "team-c/deployer", "karmada-cluster/member1"] {
        until(target, async || status(target).await == 200).await;
    }
    let printed = run(&mut pod.container("server").command(&["check", "--print"])).await.ok();
    let printed = Objects::parse(&printed).0.remove(0);
    let order: Vec<_> = items(&printed["rules"]).iter().map(|rule| text(&rule["name"])).collect();
    assert_eq!(order, ["member1-push", "team-a", "team-b", "team-c"]);
    assert_eq!(printed["karmada"]["cluster"], "karmada", "setup needs it, for the sidecar to follow the members");

    assert_eq!(status("karmada-cluster/member2").await, 400);
    let member = json!({"members": [{"name": "member2", "mode": "push"}]});
    fs::write(pod.path("server", "members/member2.yaml"), member.to_string()).unwrap();
    until("the new member", async || status("karmada-cluster/member2").await == 200).await;
    fs::remove_file(pod.path("server", "include/a.yaml")).unwrap();
    until("the team to go", async || status("team-a/deployer").await == 400).await;
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn the_members_config_map_is_mounted_only_with_karmada_and_is_never_the_charts() {
    let render = async |values: Value| Release::of(&["production"], values).render().await;
    let plain = render(json!({})).await;
    assert_eq!(config_maps(&plain), json!([{"name": "brevet"}]));
    assert!(config(&plain).get("include").is_none(), "the released image would refuse it");

    for (include, name) in [
        (json!({}), "brevet-members"),
        (Value::Null, "brevet-members"),
        (json!({"membersConfigMap": "fleet", "configMaps": ["fleet"]}), "fleet"),
    ] {
        let own = json!({"karmada": {"cluster": "karmada"}, "include": ["/mine/*.yaml"]});
        let objects = render(json!({"config": own, "include": include})).await;
        assert_eq!(config_maps(&objects), json!([{"name": "brevet"}, {"name": name, "optional": true}]));
        assert_eq!(config(&objects)["include"], json!(["/mine/*.yaml", "/etc/brevet/members/*.yaml"]));
        assert!(objects.all("ConfigMap").iter().all(|object| object["metadata"]["name"] != name));
    }
}

#[tokio::test]
#[ignore = "needs Helm: tests/run"]
async fn a_changed_file_replaces_pods_only_with_restart_on_config_change() {
    for restart in [false, true] {
        let template = async |name: &str| {
            let values =
                json!({"include": {"files": {"a.yaml": team(name)}}, "server": {"restartOnConfigChange": restart}});
            Release::of(&["production"], values).render().await.get("Deployment", "brevet")["spec"]["template"].clone()
        };
        assert_eq!(template("team-a").await != template("team-b").await, restart);
    }
}
