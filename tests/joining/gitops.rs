//! `join --out` for a member that has changed since the last run.

use serde_json::{Value, json};

use super::{CLUSTERS, Fleet};
use crate::harness::{assert_contains, until};

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn a_later_out_keeps_the_list_audit_only_and_an_operators_taints() {
    let fleet = Fleet::start(false).await;
    let folder = &fleet.server.setup.folder;
    let write = async |out: &str| {
        let out = folder.path(out);
        fleet.run(&["join", "lab", "--mode", "push", "--gate", "never", "--force", "--out", &out]).await.ok()
    };
    write("out").await;
    fleet.karmada.apply(&folder.read("out/control-plane-namespaces.yaml")).await;
    fleet.karmada.apply(&folder.read("out/control-plane.yaml")).await;

    let entry = json!({"name": "lab", "mode": "push", "namespaces": ["team-a"], "auditOnly": true});
    folder.write("members/lab.yaml", json!({"members": [entry]}).to_string());
    until("the member", async || fleet.server.review("lab", "none").await.status == 200).await;
    let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
    let taints = json!({"spec": {"taints": [taint("example.com/gpu"), taint("cluster.karmada.io/not-ready")]}});
    fleet
        .karmada
        .request(&fleet.karmada.admin_token, "PATCH", &format!("{CLUSTERS}/lab"), Some(taints))
        .await
        .expect(200);

    // The first folder has the member's file from before the list, and the second has none.
    for out in ["out", "fresh"] {
        write(out).await;
        let read = |name: &str| folder.read(&format!("{out}/{name}"));
        assert_eq!(serde_saphyr::from_str::<Value>(&read("members/lab.yaml")).unwrap()["members"][0], entry);
        let objects: Vec<Value> = serde_saphyr::from_multiple(&read("control-plane.yaml")).unwrap();
        let cluster = objects.iter().find(|object| object["kind"] == "Cluster").unwrap();
        let keys: Vec<_> = cluster["spec"]["taints"].as_array().unwrap().iter().map(|taint| &taint["key"]).collect();
        assert_eq!(keys, ["example.com/gpu", "brevet.dev/listed"]);
        assert_contains(&read("placement-webhooks.yaml"), "karmada-es-lab");
    }
}
