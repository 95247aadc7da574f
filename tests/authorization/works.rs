//! What the admission webhook lets an agent write in its own Works.

use ::brevet::domain::karmada::work_name;
use serde_json::{Value, json};

use super::{
    agents::works,
    apiserver::{Plane, User},
};

const ID: &str = "work.karmada.io/permanent-id";

/// The Work of one object, under the name that Karmada gives it.
pub fn work_of(kind: &str, namespace: &str, name: &str) -> Value {
    let manifest = json!({"kind": kind, "metadata": {"namespace": namespace, "name": name}});
    json!({
        "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": {"name": work_name(kind, namespace, name)},
        "spec": {"workload": {"manifests": [manifest]}},
    })
}

/// A slice of the Service `team-a/web`, as an agent reports it for a ServiceExport.
pub fn report(slice: &str) -> Value {
    let mut work = work_of("EndpointSlice", "team-a", slice);
    work["metadata"]["labels"] = json!({
        "endpointslice.karmada.io/namespace": "team-a", "endpointslice.karmada.io/name": "web",
        "endpointslice.karmada.io/managed-by": "ServiceExport", ID: slice,
    });
    work
}

fn path(cluster: &str, work: &Value) -> String {
    format!("{}/{}", works(cluster), work["metadata"]["name"].as_str().unwrap())
}

pub async fn an_agent_reports_slices_and_lets_works_go(plane: &Plane, agent: &User, cluster: &str) {
    let admin = plane.by_token(&plane.apiserver.admin_token);
    let mut work = work_of("Deployment", "team-a", "web");
    work["metadata"]["finalizers"] = json!(["karmada.io/execution-controller"]);
    let (work, at) = (admin.send("POST", &works(cluster), work.clone()).await.expect(201), path(cluster, &work));
    agent.send("PUT", &format!("{at}/status"), work).await.expect(200);
    // `karmadactl unregister` starts with this.
    agent.send("DELETE", &at, json!({})).await.says(403, "run `brevet leave");
    let mut going = admin.send("DELETE", &at, json!({})).await.expect(200);
    let relabel = json!({"metadata": {"labels": {"endpointslice.karmada.io/name": "web"}}});
    agent.send("PATCH", &at, relabel).await.says(403, "the label 'endpointslice.karmada.io/name'");
    going["metadata"]["finalizers"] = json!([]);
    agent.send("PUT", &at, going).await.expect(200);

    let mut slice = agent.send("POST", &works(cluster), report("web-1")).await.expect(201);
    let at = path(cluster, &slice);
    slice["spec"]["workload"]["manifests"][0]["endpoints"] = json!([{"addresses": ["192.0.2.7"]}]);
    slice["metadata"]["labels"]["multiclusterservice.karmada.io/namespace"] = "team-a".into();
    slice["metadata"]["labels"]["multiclusterservice.karmada.io/name"] = "web".into();
    agent.send("PUT", &at, slice).await.expect(200);
    agent.send("DELETE", &at, json!({})).await.expect(200);
}

pub async fn an_agent_writes_no_other_work(plane: &Plane) {
    let (agent, admin) = (plane.agent_by_token("member1").await, plane.by_token(&plane.apiserver.admin_token));
    let all = works("member1");
    let own = path("member1", &agent.send("POST", &all, report("own")).await.expect(201));
    let slice = |namespace: &str| json!({"kind": "EndpointSlice", "metadata": {"namespace": namespace, "name": "own"}});
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"});
    for (part, key, value, words) in [
        ("spec", "workload", json!({"manifests": [{"kind": "ServiceExport"}]}), "one EndpointSlice"),
        ("spec", "workload", json!({"manifests": [slice("team-a"), slice("b")]}), "one EndpointSlice"),
        ("spec", "workload", json!({"manifests": [slice("kube-system")]}), "must have the name"),
        ("spec", "workload", json!("text"), "not shaped as"),
        ("metadata", "labels", json!({"multiclusterservice.karmada.io/name": "db"}), "the EndpointSlice's namespace"),
        ("metadata", "labels", json!({"resourcebinding.karmada.io/permanent-id": "1"}), "the label 'resourcebinding"),
        ("metadata", "labels", json!({"federatedresourcequota.karmada.io/name": "q"}), "the label 'federated"),
        ("metadata", "annotations", json!({"resourcebinding.karmada.io/name": "b"}), "the annotation"),
        ("metadata", "finalizers", json!(["example.com/for-ever"]), "the finalizer"),
        ("metadata", "ownerReferences", json!([owner]), "its owners"),
    ] {
        let mut work = report("own");
        work[part][key] = value.clone();
        agent.send("POST", &all, work).await.says(403, words);
        agent.send("PATCH", &own, json!({part: {key: value}})).await.says(403, words);
    }
    agent.send("PATCH", &own, json!({"metadata": {"labels": {ID: "a-neighbours"}}})).await.says(403, ID);
    let mut renamed = report("other");
    // Karmada's own name for the Work of the Deployment default/nginx.
    renamed["metadata"]["name"] = "nginx-687f7fb96f".into();
    agent.send("POST", &all, renamed).await.says(403, "must have the name");

    let mut sent = work_of("EndpointSlice", "team-a", "sent");
    sent["metadata"]["annotations"] = json!({"endpointslice.karmada.io/provision-cluster": "member10"});
    for work in [sent, work_of("Deployment", "default", "nginx")] {
        let at = path("member1", &admin.send("POST", &all, work).await.expect(201));
        let relabel = json!({"metadata": {"annotations": null, "labels": report("own")["metadata"]["labels"]}});
        agent.send("PATCH", &at, relabel).await.says(403, "it is the control plane's");
    }
    agent.get(&format!("{all}/nginx-687f7fb96f")).await.expect(200);
}
