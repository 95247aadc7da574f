//! The admission review: may this karmada-agent create, change or delete this object? An access review does not see it.

use base64::prelude::*;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{Credential, UNKNOWN, User, Verdict, Webhook};
use crate::domain::{
    authorization::{
        Agent, Request, Resource,
        admission::{self, Content, Csr},
        work::Work,
    },
    certificates,
};

/// What the user is about to do.
pub struct Attempt<'a> {
    pub operation: &'a str,
    /// Its verb and its name are not read: they follow from `operation` and `object`.
    pub resource: Resource<'a>,
    /// The new object, or the one to be deleted. Left unparsed until its kind is known.
    pub object: Option<&'a RawValue>,
    /// The stored object, in an update.
    pub old: Option<&'a RawValue>,
}

/// Decides one admission review, and audits a denial.
pub fn review_admission(webhook: &Webhook<'_>, user: &User<'_>, attempt: &Attempt<'_>) -> Verdict {
    let agent = Agent::of(user.name, !matches!(user.credential, Credential::Other));
    if agent.is_some() && webhook.is_in_the_dark_about(user) {
        return Verdict::Denied(UNKNOWN.to_owned());
    }
    let (Some(policy), Some(agent)) = (&webhook.settings.agents, agent) else { return Verdict::NoOpinion };
    let name = attempt.name();
    let named = |verb| Resource { verb, name: &name, ..attempt.resource };
    let (resource, admitted) = match attempt.operation {
        "CREATE" => {
            let created = named("create");
            (created, attempt.content().and_then(|content| admission::admit(policy, agent, created, &content)))
        }
        "UPDATE" if admission::is_work(&attempt.resource) => {
            let (updated, both) = (named("update"), work(attempt.object).and_then(|new| Ok((new, work(attempt.old)?))));
            (updated, both.and_then(|(new, old)| admission::admit_work_update(agent, updated, &new, &old)))
        }
        "DELETE" if admission::is_work(&attempt.resource) => {
            (named("delete"), work(attempt.object).and_then(|work| admission::admit_work_deletion(agent, &work)))
        }
        _ => return Verdict::NoOpinion,
    };
    let verdict = admitted.map_or_else(|why| webhook.deny(why), |()| Verdict::Allowed);
    webhook.audit(["admission.denied", "admission.would_deny"], user, &Request::Resource(resource), &verdict);
    verdict
}

fn work(object: Option<&RawValue>) -> Result<Work, String> {
    let read = object.and_then(|object| serde_json::from_str(object.get()).ok());
    read.ok_or_else(|| "the object is not shaped as Karmada's Works are".to_owned())
}

impl Attempt<'_> {
    /// Read from the object, since the request has no name when the name is generated.
    pub(super) fn name(&self) -> String {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            name: String,
        }
        self.object::<Object>().map(|object| object.metadata.name).unwrap_or_default()
    }

    fn content(&self) -> Result<Content, String> {
        #[derive(Deserialize)]
        struct Secret {
            #[serde(default)]
            r#type: String,
        }
        Ok(if admission::is_secret(&self.resource) {
            Content::Secret { kind: self.object::<Secret>().ok_or("the object is not a Secret")?.r#type }
        } else if admission::is_csr(&self.resource) {
            Content::Csr(self.csr())
        } else if admission::is_work(&self.resource) {
            Content::Work(Box::new(work(self.object)?))
        } else {
            Content::Other
        })
    }

    /// The parser refuses any request in which the signer, written in Go, could find other names than it does.
    fn csr(&self) -> Result<Csr, String> {
        #[derive(Deserialize)]
        struct Object {
            spec: Spec,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            request: String,
            signer_name: String,
        }
        let Object { spec } = self.object().ok_or("it has no spec.request and spec.signerName")?;
        let pem = BASE64_STANDARD.decode(spec.request).map_err(|_| "spec.request is not base64")?;
        let request = certificates::request::Request::parse(&pem).map_err(|why| why.to_string())?;
        if let Some(flaw) = request.flaw {
            return Err(flaw.to_string());
        }
        let names = request.names;
        Ok(Csr {
            signer: spec.signer_name,
            has_alternative_names: names.dns_names.len() + names.ip_addresses.len() + names.uris.len() > 0,
            common_name: names.common_name,
            organizations: names.organizations,
        })
    }

    fn object<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.object?.get()).ok()
    }
}
