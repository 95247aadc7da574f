//! `brevet gate` in front of the cluster: its role and its flags.

use anyhow::Result;
use serde_json::json;

use super::{
    documents,
    plan::{MOUNTED, Plan, mounted},
    site::Site,
};
use crate::tokens::extra;

const NAME: &str = "brevet-gate";

pub fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    let (options, caller) = (site.options, site.caller(plan)?);
    let extras = [extra::CREDENTIAL_ID, extra::TARGET, extra::TRUST, extra::SUBJECT, extra::STATE]
        .into_iter()
        .chain(["brevet.dev/impersonator", "brevet.dev/impersonator-credential-id"]);
    let resources: Vec<String> =
        ["uids".to_owned()].into_iter().chain(extras.map(|key| format!("userextras/{key}"))).collect();
    let rules = json!([
        {"apiGroups": [""], "resources": ["users", "groups", "serviceaccounts"], "verbs": ["impersonate"]},
        {"apiGroups": ["authentication.k8s.io"], "resources": resources, "verbs": ["impersonate"]},
    ]);
    let home = options.namespace.as_deref().unwrap_or("brevet");
    let rbac =
        plan.yaml("gate-rbac.yaml", "the gate's account and role", &documents::account(home, NAME, NAME, rules))?;
    plan.apply("Make the gate's account. It can act as anyone, so guard it as an admin's:", &site.cluster.name, &rbac);

    let mut flags = vec![
        ("server", site.brevet.url().to_owned()),
        ("cluster", site.cluster.name.clone()),
        ("listen", "0.0.0.0:8443".to_owned()),
        ("tls-cert-file", options.mounted("tls.crt")),
        ("tls-key-file", options.mounted("tls.key")),
    ];
    if let Some(ca) = &site.brevet.ca {
        plan.text(&mounted("brevet-ca.crt"), "Brevet's CA", ca.clone());
        flags.push(("ca-file", options.mounted("brevet-ca.crt")));
    }
    flags.extend(caller.token_file.map(|path| ("caller-token-file", path)));
    flags
        .extend(caller.pair.into_iter().flat_map(|(cert, key)| [("caller-cert-file", cert), ("caller-key-file", key)]));
    let (flags, folder) = (plan.flags("gate.flags", "the gate's flags", &flags), plan.path(MOUNTED));
    plan.step(
        format!(
            "Add the gate's serving certificate to {folder}, as tls.crt and tls.key. Run `brevet gate` as the service \
             account {home}/{NAME}, with that folder at {} and these flags:",
            options.mount_path
        ),
        [format!("cat {flags}")],
    );
    if site.cluster.authorizes {
        plan.warn(
            "the cluster has `authorizes: true`, and the gate confines no token: wire its apiserver too, with --for \
             apiserver, or take that setting out",
        );
    }
    Ok(())
}
