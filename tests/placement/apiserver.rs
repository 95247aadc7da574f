//! The webhooks as `setup` writes them, on a real apiserver. The test plays Karmada's controllers.

use serde_json::{Value, json};

use super::{
    control_plane::{ControlPlane, object, shares},
    manifest, naming, policy, secret, setup, work,
};
use crate::harness::{Brevet, Idp, Setup, assert_contains, run, until};

const DOWN: &str = "failed calling webhook";

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn a_control_plane_keeps_each_member_to_its_namespaces() {
    let idp = Idp::start().await;
    let mut config = setup(&idp);
    config.config["clusters"][0]["callerTokenFile"] = config.folder.write("caller", "open-sesame\n").into();
    let webhooks = webhooks(&config).await;
    let admission = format!("--admission-control-config-file={}", config.folder.path("out/mounted/admission.yaml"));
    let (mut brevet, karmada) = tokio::join!(config.start(), ControlPlane::start(admission));
    karmada.0.apply(&webhooks).await;
    until("the apiserver to call both kinds of webhook", async || {
        let steered = karmada.dry_run(&binding("team-a", "probe", json!({}))).await.text.contains("brevet.dev/listed");
        steered && karmada.dry_run(&work("lab", "probe", &[secret("team-b")])).await.status == 403
    })
    .await;

    a_policy_that_names_a_closed_member_is_refused(&karmada).await;
    no_foreign_manifest_enters_a_work(&karmada).await;
    a_binding_is_steered_and_a_stale_result_is_dropped(&karmada).await;
    narrowing_freezes_what_is_there_and_lets_it_go(&karmada, &mut brevet).await;
    brevet.process.kill();
    only_members_with_a_list_wait(&karmada).await;

    let listen = brevet.setup.config["listen"].clone();
    let mut released = brevet.setup.replica().run_by(crate::release::RELEASED.clone()).set("listen", listen);
    released.config.as_object_mut().unwrap().retain(|key, _| key != "karmada" && key != "members");
    let _released = released.start().await;
    only_members_with_a_list_wait(&karmada).await;
    karmada.retire(&work("lab", "own", &[])).await;
    the_conditions_hold_for_the_largest_fleet(&karmada, setup(&idp)).await;
}

async fn a_policy_that_names_a_closed_member_is_refused(karmada: &ControlPlane) {
    let file = karmada.0.folder.write("policy.json", policy("team-b", "p", naming(&["edge", "lab"])).to_string());
    let refusal = karmada.0.kubectl(&karmada.0.admin_token, &["apply", "--validate=false", "-f", &file]).await.failed();
    assert_contains(&refusal, "Brevet: the member lab is closed to the namespace 'team-b'");

    let lab = json!({"clusterNames": ["lab"]});
    for placement in [
        json!({"clusterAffinities": [{"clusterNames": ["shared"]}, lab]}),
        json!({"clusterAffinities": [{"clusterNames": ["shared"], "overflowAffinities": [lab]}]}),
        json!({"replicaScheduling": {"weightPreference": {"staticWeightList": [{"targetCluster": lab, "weight": 1}]}}}),
    ] {
        karmada.dry_run(&policy("team-b", "p", placement.clone())).await.says(403, "lab is closed");
        karmada.dry_run(&policy("team-a", "p", placement)).await.expect(201);
    }
    karmada.create(&policy("team-b", "all", json!({}))).await.expect(201);
    let edit = json!({"spec": {"placement": naming(&["lab"])}});
    karmada.patch(&policy("team-b", "all", json!({})), "", edit).await.says(403, "lab is closed");

    for (kind, spec) in [
        ("FederatedResourceQuota", json!({"staticAssignments": [{"clusterName": "lab"}]})),
        ("MultiClusterService", json!({"consumerClusters": [{"name": "lab"}]})),
    ] {
        karmada.dry_run(&object(kind, "team-b", "p", spec)).await.says(403, "lab is closed");
    }
    for (selector, status) in [
        (manifest("v1", "Secret", "team-b", ""), 403),
        (manifest("v1", "Secret", "ml-1", ""), 201),
        (manifest("v1", "Secret", "", ""), 201),
        (manifest("v1", "Namespace", "", "team-b"), 403),
        (manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "", ""), 403),
        (manifest("scheduling.k8s.io/v1", "PriorityClass", "", "critical"), 403),
        (manifest("scheduling.k8s.io/v1", "PriorityClass", "", "batch-low"), 201),
    ] {
        let spec = json!({"resourceSelectors": [reference(&selector)], "placement": naming(&["lab"])});
        karmada.dry_run(&object("ClusterPropagationPolicy", "", "p", spec)).await.expect(status);
    }
}

async fn no_foreign_manifest_enters_a_work(karmada: &ControlPlane) {
    let mut own = work("lab", "own", &[secret("team-a")]);
    own["metadata"]["finalizers"] = json!(["karmada.io/execution-controller"]);
    karmada.create(&own).await.expect(201);
    for foreign in [
        secret("team-b"),
        manifest("v1", "Namespace", "", "team-b"),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "", "karmada-impersonator"),
    ] {
        let both = work("lab", "both", &[secret("team-a"), foreign]);
        karmada.create(&both).await.says(403, "lab is closed");
        karmada.patch(&own, "", json!({"spec": both["spec"]})).await.says(403, "lab is closed");
    }
    let mut overridden = work("lab", "overridden", &[secret("team-a")]);
    overridden["metadata"]["annotations"] = json!({"resourcebinding.karmada.io/namespace": "team-b"});
    karmada.create(&overridden).await.says(403, "closed to the namespace 'team-b'");
    karmada.create(&work("shared", "any", &[secret("team-b")])).await.expect(201);
}

async fn a_binding_is_steered_and_a_stale_result_is_dropped(karmada: &ControlPlane) {
    let all = binding("team-a", "all", json!({"replicaScheduling": {"replicaSchedulingType": "Divided"}}));
    let stored = karmada.create(&all).await.expect(201);
    let placement = &stored["spec"]["placement"];
    assert_eq!(placement["clusterAffinity"], json!({"exclude": ["brevet.dev/listed", "edge"]}));
    assert_eq!(placement["clusterTolerations"][0]["key"], "brevet.dev/listed");

    // The placement is as it would be had `edge` joined just now, and the scheduler has picked that member.
    let stale = json!({
        "metadata": {"annotations": {"policy.karmada.io/applied-placement": "{}"}},
        "spec": {"placement": {"clusterAffinity": null}, "clusters": shares(&[("edge", 2), ("lab", 2)])},
    });
    assert_eq!(karmada.patch(&all, "", stale).await.expect(200)["spec"], stored["spec"]);
    karmada.schedule(&all, &[("edge", 4)]).await.says(403, "edge is closed");
    karmada.schedule(&all, &[("lab", 2), ("shared", 2)]).await.expect(200);

    let class = reference(&manifest("scheduling.k8s.io/v1", "PriorityClass", "", "batch-low"));
    let class = object("ClusterResourceBinding", "", "class", json!({"resource": class, "placement": {}}));
    let stored = karmada.create(&class).await.expect(201);
    assert_eq!(stored["spec"]["placement"]["clusterAffinity"]["exclude"], json!(["brevet.dev/listed", "edge"]));
}

async fn narrowing_freezes_what_is_there_and_lets_it_go(karmada: &ControlPlane, brevet: &mut Brevet) {
    let (named, mut placed) = (policy("team-a", "named", naming(&["lab"])), work("lab", "placed", &[secret("team-a")]));
    placed["metadata"]["finalizers"] = json!(["karmada.io/execution-controller"]);
    karmada.create(&named).await.expect(201);
    karmada.create(&placed).await.expect(201);
    brevet.setup.config["members"][0]["namespaces"] = json!(["ml-*"]);
    brevet.setup.save();
    let late = work("lab", "late", &[secret("team-a")]);
    until("the narrower list", async || karmada.dry_run(&late).await.status == 403).await;

    let scaled = karmada.schedule(&binding("team-a", "all", json!({})), &[("lab", 5), ("shared", 5)]).await.expect(200);
    assert_eq!(scaled["spec"]["clusters"], shares(&[("lab", 2), ("shared", 8)]));
    assert_eq!(scaled["spec"]["placement"]["clusterAffinity"]["exclude"], json!(["brevet.dev/listed", "edge"]));
    let edited = karmada.patch(&named, "", json!({"spec": {"priority": 1}})).await;
    assert_contains(edited.headers["warning"].to_str().unwrap(), "gets nothing new");

    let changed = work("lab", "placed", &[manifest("v1", "Secret", "team-a", "db")]);
    karmada.patch(&placed, "", json!({"spec": changed["spec"]})).await.says(403, "lab is closed");
    karmada.patch(&placed, "", json!({"spec": {"suspendDispatching": true}})).await.expect(200);
    karmada.patch(&placed, "", json!({"spec": {"suspendDispatching": false}})).await.says(403, "lab is closed");
    karmada.retire(&placed).await;
}

/// Brevet is down, or is a version that does not know these reviews.
async fn only_members_with_a_list_wait(karmada: &ControlPlane) {
    let name = format!("outage-{:x}", fastrand::u32(..));
    karmada.create(&work("lab", &name, &[secret("team-b")])).await.says(500, DOWN);
    karmada.create(&policy("team-b", &name, naming(&["lab"]))).await.says(500, DOWN);
    karmada.create(&work("shared", &name, &[secret("team-b")])).await.expect(201);
    karmada.create(&policy("team-b", &name, naming(&["shared"]))).await.expect(201);
    karmada.dry_run(&policy("team-b", "any", json!({}))).await.expect(201);

    let all = binding("team-b", &name, json!({}));
    karmada.create(&all).await.expect(201);
    let none_fits = json!({"metadata": {"annotations": {"policy.karmada.io/applied-placement": "{}"}}});
    karmada.patch(&all, "", none_fits).await.says(500, DOWN);
    karmada.schedule(&all, &[("lab", 2), ("shared", 2)]).await.says(500, DOWN);
    karmada.schedule(&all, &[("shared", 4)]).await.expect(200);
    let loses_all =
        json!({"metadata": {"annotations": {"policy.karmada.io/applied-placement": "{}"}}, "spec": {"clusters": null}});
    karmada.patch(&all, "", loses_all).await.says(500, DOWN);
    karmada.schedule(&binding("team-a", "all", json!({})), &[("lab", 2), ("shared", 9)]).await.expect(200);

    let own = work("lab", "own", &[]);
    karmada.patch(&own, "", json!({"metadata": {"labels": {"run": name}}})).await.expect(200);
    karmada.patch(&own, "/status", json!({"status": {"run": name}})).await.expect(200);
}

/// A condition that is too long is not stored, and one that costs too much refuses the write.
async fn the_conditions_hold_for_the_largest_fleet(karmada: &ControlPlane, config: Setup) {
    let name = |number: usize| format!("m{number:047}");
    let members = (0..1500).map(|number| json!({"name": name(number), "mode": "push", "namespaces": ["team-a"]}));
    karmada.0.apply(&webhooks(&config.set("members", members.collect::<Value>())).await).await;
    let all = binding("team-b", "large", json!({}));
    karmada.create(&all).await.expect(201);
    until("the larger fleet", async || karmada.schedule(&all, &[("lab", 1)]).await.status == 200).await;
    let names: Vec<_> = (1499..5000).map(name).collect();
    let picks: Vec<_> = names.iter().map(|name| (name.as_str(), 1)).collect();
    karmada.schedule(&all, &picks[2..]).await.expect(200);
    karmada.schedule(&all, &picks[1..]).await.expect(200);
    karmada.schedule(&all, &picks).await.says(500, DOWN);
}

async fn webhooks(config: &Setup) -> String {
    let [out, mounted, ca] = ["out", "out/mounted", "ca.crt"].map(|name| config.folder.path(name));
    let flags = ["--cluster", "karmada", "--out", &out, "--mount-path", &mounted, "--ca-file", &ca];
    run(config.command(&["setup"]).args(flags)).await.ok();
    config.folder.read("out/placement-webhooks.yaml")
}

fn binding(namespace: &str, name: &str, placement: Value) -> Value {
    let resource = reference(&manifest("apps/v1", "Deployment", namespace, name));
    object("ResourceBinding", namespace, name, json!({"resource": resource, "placement": placement}))
}

fn reference(manifest: &Value) -> Value {
    let mut reference = manifest["metadata"].clone();
    (reference["apiVersion"], reference["kind"]) = (manifest["apiVersion"].clone(), manifest["kind"].clone());
    reference
}
