//! The guard, in front of a real apiserver that calls both of Brevet's webhooks.
//!
//! Cluster is a CRD here. Such an apiserver would itself ignore a `spec` sent to `status`, which Karmada's stores, so
//! these tests look at the gate's answer too. `tests/karmada` has the real thing.

mod exports;
mod mark;
mod plane;
mod reads;
mod writes;

use serde_json::json;

use self::plane::Plane;

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn an_agent_reports_through_the_gate_and_reaches_nothing_else() {
    // With every right on Clusters, so that it is the gate that refuses and not the table of grants.
    let all = json!([{"apiGroups": ["cluster.karmada.io"], "resources": ["*"], "verbs": ["*"]}]);
    let fields = ["spec.region", "metadata.labels.example.com/*"];
    let plane = Plane::start(json!({"agentsViaGate": true, "agentGrants": all, "agentClusterFields": fields})).await;
    writes::an_agent_registers_only_itself(&plane).await;
    writes::it_changes_its_status_and_the_allowed_fields(&plane).await;
    writes::the_redirect_fails_by_every_verb_and_encoding(&plane).await;
    writes::no_write_undoes_an_administrators(&plane).await;
    writes::a_body_has_limits(&plane).await;
    reads::it_sees_only_its_own_cluster(&plane).await;
    reads::it_sees_only_labelled_services(&plane).await;
    exports::it_reports_only_on_services_that_it_was_asked_to_export(&plane).await;
    mark::nothing_gets_around_the_gate(&plane).await;
    mark::the_released_gate_lets_no_agent_in(&plane).await;
    mark::doctor_finds_a_service_that_agents_need(&plane).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_fleet_moves_behind_the_gate_step_by_step() {
    let mut plane = Plane::start(json!({"agentsRegister": true})).await;
    writes::an_agent_registers_only_itself(&plane).await;
    mark::without_the_key_an_agent_can_go_around_and_both_commands_warn(&plane).await;
    plane.reconfigure(json!({"agentsViaGate": true, "auditOnly": true})).await;
    mark::audit_only_changes_nothing_and_records_everything(&plane).await;
}
