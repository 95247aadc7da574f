//! `brevet gate` in front of the cluster: its role and its flags.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    documents, follower,
    plan::{MOUNTED, Plan, mounted},
    site::Site,
};
use crate::domain::{authorization::guard::MARK, tokens::extra};

const NAME: &str = "brevet-gate";

pub(super) fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    gate(site, plan)?;
    if site.cluster.authorizes {
        plan.warn(
            "the cluster has `authorizes: true`, and the gate confines no token: wire its apiserver too, with --for \
             apiserver, or take that setting out",
        );
    }
    Ok(())
}

/// The gate of a control plane whose agents must pass one. It comes before the webhook that turns them away.
pub(super) fn for_agents(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    if site.cluster.agents_via_gate {
        plan.nest("gate", |plan| gate(site, plan))?;
        plan.step("With agentsViaGate, an agent is denied anywhere else. Point each one's kubeconfig at the gate.", []);
    } else if site.cluster.agents {
        plan.warn("without `agentsViaGate: true`, an agent can have Karmada send it another member's token: see docs/guard.md");
    }
    Ok(())
}

fn gate(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    let (options, caller) =
        (site.options, if site.options.follow { follower::credential(site, plan)? } else { site.caller(plan)? });
    let namespace = options.namespace.as_deref().unwrap_or("brevet");
    let rbac = plan.yaml(
        "gate-rbac.yaml",
        "the gate's account and role",
        &documents::account(namespace, NAME, NAME, rules()),
    )?;
    plan.apply("Make the gate's account. It can act as anyone, so guard it as an admin's:", &site.cluster.name, &rbac);

    let mut flags = vec![
        ("server", site.brevet.url().to_owned()),
        ("cluster", site.cluster.name.clone()),
        ("listen", "[::]:8443".to_owned()),
        ("tls-cert-file", options.mounted("tls.crt")),
        ("tls-key-file", options.mounted("tls.key")),
    ];
    if let Some(ca) = &site.brevet.ca {
        plan.text(&mounted("brevet-ca.crt"), "Brevet's CA", ca.clone());
        flags.push(("ca-file", options.mounted("brevet-ca.crt")));
    }
    flags.extend(caller.flags());
    // A Karmada control plane runs no pods, so its gate cannot sign in as one.
    let sign_in = if site.cluster.agents_via_gate {
        flags.push(("kubeconfig", options.mounted("kubeconfig")));
        format!(
            "Add a file named kubeconfig too, for the control plane, with a client certificate for the user \
             system:serviceaccount:{namespace}:{NAME} or a token of that account. Run `brevet gate`"
        )
    } else {
        format!("Run `brevet gate` as the service account {namespace}/{NAME},")
    };
    let (flags, folder) = (plan.flags("gate.flags", "the gate's flags", &flags), plan.path(MOUNTED));
    plan.step(
        format!(
            "Add the gate's serving certificate to {folder}, as tls.crt and tls.key. {sign_in} with that \
             folder at {} and these flags:",
            options.mount_path
        ),
        [format!("cat {flags}")],
    );
    Ok(())
}

/// The gate's role.
pub fn rules() -> Value {
    let extras = [extra::CREDENTIAL_ID, extra::TARGET, extra::TRUST, extra::SUBJECT, extra::STATE].into_iter().chain([
        "brevet.dev/impersonator",
        extra::IMPERSONATOR_CREDENTIAL_ID,
        MARK,
    ]);
    let resources: Vec<String> =
        ["uids".to_owned()].into_iter().chain(extras.map(|key| format!("userextras/{key}"))).collect();
    json!([
        {"apiGroups": [""], "resources": ["users", "groups", "serviceaccounts"], "verbs": ["impersonate"]},
        {"apiGroups": ["authentication.k8s.io"], "resources": resources, "verbs": ["impersonate"]},
    ])
}
