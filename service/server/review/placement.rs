//! The placement review: may this policy, binding or Work put something on a member that has a list of namespaces?

use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{Webhook, admission::Attempt};
use crate::{
    domain::{
        authorization::{Request, Resource},
        json::Object,
        placement::{
            Lists, Verdict,
            binding::{self, Patch},
            objects::{MOST_AFFINITIES, MOST_ENTRIES},
            policy, work,
        },
        text::quoted,
    },
    server::Role,
};

/// One create or update on a control plane.
pub struct Write<'a> {
    pub username: &'a str,
    pub attempt: Attempt<'a>,
    pub is_dry_run: bool,
}

/// A replica that may lack members which the others have must count as down, or it would admit what they refuse.
#[derive(Debug, thiserror::Error)]
#[error("this replica's config has no member of the cluster {0}: give it the same `members` as the other replicas")]
pub struct NoMembers(String);

/// Decides one placement review, and audits a refusal.
pub fn review_placement(webhook: &Webhook<'_>, role: Role, write: &Write<'_>) -> Result<(Verdict, Patch), NoMembers> {
    let (name, members, none) = (&webhook.cluster.name, &webhook.context.config().members, Lists::default());
    // After its last member has left, a control plane must still be able to take that member out of the bindings.
    let is_empty = role == Role::Full && members.karmada.as_ref().is_some_and(|karmada| karmada.cluster == *name);
    let lists = members.placement(name).or(is_empty.then_some(&none)).ok_or_else(|| NoMembers(name.clone()))?;
    let Resource { group, resource, subresource, namespace, .. } = write.attempt.resource;
    let unchanged = |verdict| (verdict, Patch::new());
    let decided = match (group, resource) {
        // Neither deleting an object nor reporting its status puts anything on a member.
        _ if write.attempt.operation == "DELETE" || subresource == "status" => Some(unchanged(Verdict::Admit)),
        ("work.karmada.io", "works") => {
            write.objects().map(|(new, old)| unchanged(work::judge(lists, namespace, &new, old.as_ref())))
        }
        ("work.karmada.io", "resourcebindings" | "clusterresourcebindings") => {
            write.objects().map(|(new, old)| binding::steer(lists, namespace, &new, old.as_ref()))
        }
        ("policy.karmada.io", "propagationpolicies" | "clusterpropagationpolicies" | "federatedresourcequotas")
        | ("networking.karmada.io", "multiclusterservices") => {
            write.objects().map(|(new, old)| unchanged(policy::judge(lists, namespace, &new, old.as_ref())))
        }
        _ => {
            let why = format!("the placement webhook does not judge {}: take it out of its rules", quoted(resource));
            Some(unchanged(Verdict::Refuse(why)))
        }
    };
    let (verdict, patch) = decided.unwrap_or_else(|| {
        unchanged(Verdict::Refuse(format!(
            "the object cannot be judged: it is not shaped as Karmada's are, or it has over {MOST_AFFINITIES} \
             affinities or a list of over {MOST_ENTRIES} entries"
        )))
    });
    audit(webhook, write, &verdict);
    Ok((verdict, patch))
}

/// Karmada retries a withheld Namespace for ever. Those lines have their own event, and so their own limit, or they
/// would crowd out the others.
fn audit(webhook: &Webhook<'_>, write: &Write<'_>, verdict: &Verdict) {
    let (event, reason) = match verdict {
        Verdict::Admit | Verdict::Warn(_) => return,
        Verdict::Refuse(reason) => ("placement.denied", reason),
        Verdict::WouldRefuse(reason) => ("placement.would_deny", reason),
        Verdict::Withhold(reason) => ("placement.withheld", reason),
    };
    let (name, verb) = (write.attempt.name(), if write.attempt.old.is_some() { "update" } else { "create" });
    let request = Request::Resource(Resource { verb, name: &name, ..write.attempt.resource });
    let username = &write.username[..write.username.floor_char_boundary(256)];
    let line = json!({
        "cluster": webhook.cluster.name, "username": username, "request": request.to_string(), "reason": reason,
        "dryRun": write.is_dry_run,
    });
    // One controller writes every tenant's Works, so the share of lines is that of the namespace that is written to.
    webhook.context.audit_refusal(&[username, write.attempt.resource.namespace], event, line);
}

impl<'a> Write<'a> {
    /// The new object and the stored one. A stored object that cannot be read excuses nothing.
    fn objects<T: Deserialize<'a>>(&self) -> Option<(T, Option<T>)> {
        let read = |object: &'a RawValue| serde_json::from_str(object.get()).ok().map(|Object(object)| object);
        Some((read(self.attempt.object?)?, self.attempt.old.and_then(read)))
    }
}
