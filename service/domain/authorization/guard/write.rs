//! Judging an agent's write to its Cluster.
//!
//! The agent's body is never what is sent on. The guard takes the stored Cluster, puts the status and the allowed fields
//! into it, and sends that. So no trick of syntax can make the apiserver read anything that the guard did not. The
//! stored `resourceVersion` goes with it, so the write fails if the Cluster is no longer the one that was compared.

use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{
    Guard, Objection,
    document::{Document, filled},
    fields::{CONNECTION, Field},
};
use crate::domain::{
    karmada::{CLUSTER_API_VERSION, CLUSTERS_NAMESPACE, secret_names},
    text::quoted,
};

const MOST_NAMED: usize = 10;
/// Several times what Kubernetes supports.
const MOST_NODES: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Create,
    Update,
    UpdateStatus,
}

impl Guard {
    /// The body to send in place of `sent`. `stored` is the agent's Cluster as just read, and is unused for a create.
    pub fn judge(&self, cluster: &str, write: Write, stored: &[u8], sent: &[u8]) -> Result<Vec<u8>, Objection> {
        let sent =
            Document::parse(sent).map_err(|why| Objection::Malformed(format!("cannot read the Cluster: {why}")))?;
        let blank = json!({
            "apiVersion": CLUSTER_API_VERSION, "kind": "Cluster",
            "metadata": {"name": cluster}, "spec": {"syncMode": "Pull"},
        });
        let blank = blank.to_string();
        let before = Document::parse(if write == Write::Create { blank.as_bytes() } else { stored })
            .map_err(|why| Objection::forbidden(format!("the gate cannot read the stored Cluster: {why}")))?;
        if write != Write::Create {
            check_version(&before, &sent)?;
        }
        if before.spec.get("syncMode").is_none_or(|mode| mode != "Pull") {
            let reason = format!("the Cluster {cluster} is not in pull mode, so no agent may write it");
            return Err(Objection::Forbidden { reason, fields: vec![Field::Spec("syncMode").to_string()] });
        }

        let changes = before.changes(&sent);
        let refused: Vec<_> =
            changes.iter().map(|(field, _)| *field).filter(|field| !self.allows(write, *field)).collect();
        if !refused.is_empty() {
            return Err(refusal(cluster, write, &refused));
        }
        let mut after = before.clone();
        changes.iter().for_each(|(field, value)| after.set(*field, *value));
        if changes.iter().any(|(field, _)| matches!(field, Field::Spec(name) if CONNECTION.contains(name))) {
            check_secrets(cluster, &after)?;
        }
        if write == Write::UpdateStatus {
            sent.status.map(check_nodes).transpose()?;
            after.status = sent.status;
        }
        after.to_json().map_err(|_| Objection::forbidden("the gate cannot write the Cluster"))
    }

    fn allows(&self, write: Write, field: Field<'_>) -> bool {
        match write {
            // Karmada validates nothing in an update of the status, so even an allowed field may not come this way.
            Write::UpdateStatus => false,
            Write::Create if field == Field::Spec("id") => true,
            Write::Create | Write::Update => field.is_allowed_by(&self.fields),
        }
    }
}

/// A write from an old copy differs in whatever others have changed since, so it is a conflict and not an offence. One
/// that names no version is compared with the current one.
fn check_version(stored: &Document<'_>, sent: &Document<'_>) -> Result<(), Objection> {
    if matches!(stored.text("resourceVersion"), "" | "0") {
        return Err(Objection::forbidden(
            "the stored Cluster has no resourceVersion, so the gate cannot rule out a race",
        ));
    }
    let is_other = |name: &str| !["", "0", stored.text(name)].contains(&sent.text(name));
    if is_other("resourceVersion") || is_other("uid") { Err(Objection::Conflict) } else { Ok(()) }
}

/// Karmada's scheduler builds an object for each node that a status counts, so one number could exhaust its memory for
/// the whole fleet. A repeated key is an error here, since Go would merge the two.
fn check_nodes(status: &RawValue) -> Result<(), Objection> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        resource_summary: Option<Summary>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Summary {
        allocatable_modelings: Option<Vec<Grade>>,
    }
    #[derive(Deserialize)]
    struct Grade {
        #[serde(default)]
        count: u32,
    }
    let field = "status.resourceSummary.allocatableModelings";
    let status: Option<Status> = serde_json::from_str(status.get())
        .map_err(|_| Objection::Malformed(format!("cannot read {field} in the Cluster")))?;
    let grades = status.and_then(|status| status.resource_summary?.allocatable_modelings).unwrap_or_default();
    if grades.iter().map(|grade| u64::from(grade.count)).sum::<u64>() > MOST_NODES {
        let reason = format!("an agent may report at most {MOST_NODES} nodes in {field}");
        return Err(Objection::Forbidden { reason, fields: vec![field.to_owned()] });
    }
    Ok(())
}

/// Whatever an operator has allowed, an agent never chooses where another's credential goes.
fn check_secrets(cluster: &str, after: &Document<'_>) -> Result<(), Objection> {
    for (reference, name) in ["secretRef", "impersonatorSecretRef"].into_iter().zip(secret_names(cluster)) {
        let own = json!({"namespace": CLUSTERS_NAMESPACE, "name": name});
        if filled(after.spec.get(reference)).is_some_and(|named| *named != own) {
            let field = Field::Spec(reference).to_string();
            let reason = format!(
                "the agent of {cluster} may change how Karmada connects to it only if {field} is empty or names \
                 {CLUSTERS_NAMESPACE}/{name}"
            );
            return Err(Objection::Forbidden { reason, fields: vec![field] });
        }
    }
    Ok(())
}

fn refusal(cluster: &str, write: Write, refused: &[Field<'_>]) -> Objection {
    let fields: Vec<String> = refused.iter().take(MOST_NAMED).map(|field| shown(*field)).collect();
    let more =
        if refused.len() > MOST_NAMED { format!(" and {} more", refused.len() - MOST_NAMED) } else { String::new() };
    let fix = match write {
        Write::UpdateStatus => "an update of the status may change nothing else",
        _ if refused.iter().all(|field| field.can_be_allowed()) => {
            "make its flags agree with the Cluster, or list what it may set under agentClusterFields in Brevet's config"
        }
        Write::Create => {
            "it may create only a Cluster of its own name, in pull mode, with its id and the allowed fields"
        }
        Write::Update => "only an administrator may",
    };
    let verb = if write == Write::Create { "set" } else { "change" };
    let reason = format!("the agent of {cluster} may not {verb} {}{more} in a Cluster: {fix}", fields.join(", "));
    Objection::Forbidden { reason, fields }
}

/// The agent chose the name, so it is quoted unless it is plain.
fn shown(field: Field<'_>) -> String {
    let name = field.to_string();
    let in_quotes = quoted(&name);
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    if is_plain && !name.is_empty() && in_quotes == format!("'{name}'") { name } else { in_quotes }
}
