//! The decision on one request: a function of the rules and the request's spec, and of nothing else.

use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec as Spec;
use serde::Serialize;
use serde_json::{Value, json};

use super::rule::{Rule, Usage};
use crate::domain::{
    certificates::{names::Names, refusal::Refusal, request::Request},
    policy::expression::{Budget, Scope, Variable},
    time::Span,
};

pub const VARIABLES: [Variable; 2] = [
    Variable { name: "requester", fields: Some(&["username", "uid", "groups", "extra"]) },
    Variable {
        name: "request",
        fields: Some(&[
            "signer",
            "commonName",
            "organizations",
            "dnsNames",
            "ipAddresses",
            "uris",
            "usages",
            "expirationSeconds",
        ]),
    },
];

pub struct Policy {
    /// The signer for which this approver signs.
    pub own_signer: Option<String>,
    pub rules: Vec<Rule>,
}

pub struct Decision<'p> {
    pub verdict: Verdict,
    /// The rule that matched.
    pub rule: Option<&'p str>,
    /// The rules for this signer that were tried and did not match.
    pub skipped: Vec<Skipped<'p>>,
    /// Empty if the request could not be read.
    pub names: Names,
}

pub enum Verdict {
    Permit(Permit),
    Refuse(Refusal),
    /// The signer is not ours and no rule matched, so another approver may own the request.
    Leave(Refusal),
}

#[derive(Serialize)]
pub struct Skipped<'p> {
    pub rule: &'p str,
    pub why: String,
}

/// All that goes into a certificate. Only [`Policy::decide`] can make a permit, and signing needs one, so nothing is
/// signed unchecked.
pub struct Permit {
    request: Request,
    usages: Vec<Usage>,
    lifetime: Span,
}

impl Policy {
    /// The first rule that matches decides. If the request breaks its limits, no later rule is asked.
    pub fn decide(&self, spec: &Spec) -> Decision<'_> {
        let unmatched = if self.signs(&spec.signer_name) { Verdict::Refuse } else { Verdict::Leave };
        let request = match Request::parse(&spec.request.0) {
            Ok(request) => request,
            Err(why) => {
                return Decision { verdict: unmatched(why), rule: None, skipped: Vec::new(), names: Names::default() };
            }
        };
        let (names, mut skipped) = (request.names.clone(), Vec::new());
        let (requester_value, request_value) = variables(spec, &names);
        let budget = Budget::default();
        let mut scope = Scope::new(&budget);
        scope.bind("requester", &requester_value);
        scope.bind("request", &request_value);
        for rule in self.rules.iter().filter(|rule| rule.signers.contains(&spec.signer_name)) {
            let why = match rule.when.boolean(&scope) {
                Ok(true) => {
                    let verdict = Permit::new(rule, spec, request).map_or_else(Verdict::Refuse, Verdict::Permit);
                    return Decision { verdict, rule: Some(&rule.name), skipped, names };
                }
                Ok(false) => "`when` is false".to_owned(),
                Err(failure) => format!("`when` failed: {failure}"),
            };
            skipped.push(Skipped { rule: &rule.name, why });
            // A requester can cause this with many names, and must not get past a strict rule to a lenient one.
            if budget.is_spent() {
                return Decision { verdict: unmatched(Refusal::TooCostly), rule: None, skipped, names };
            }
        }
        let why = request.flaw.unwrap_or_else(|| Refusal::NoRule(spec.username.clone().unwrap_or_default()));
        Decision { verdict: unmatched(why), rule: None, skipped, names }
    }

    pub fn signs(&self, signer: &str) -> bool {
        self.own_signer.as_deref() == Some(signer)
    }
}

impl Permit {
    pub fn names(&self) -> &Names {
        &self.request.names
    }

    pub fn public_key(&self) -> &[u8] {
        &self.request.public_key
    }

    pub fn usages(&self) -> &[Usage] {
        &self.usages
    }

    pub fn lifetime(&self) -> Span {
        self.lifetime
    }

    fn new(rule: &Rule, spec: &Spec, request: Request) -> Result<Self, Refusal> {
        if let Some(flaw) = request.flaw {
            return Err(flaw);
        }
        rule.check_requester(spec)?;
        rule.check_names(&request.names)?;
        Ok(Self { usages: rule.usages(spec)?, lifetime: rule.lifetime(spec)?, request })
    }
}

/// Every field is always there, so that an expression needs no `has`.
fn variables(spec: &Spec, names: &Names) -> (Value, Value) {
    let requester = json!({
        "username": spec.username.as_deref().unwrap_or_default(),
        "uid": spec.uid.as_deref().unwrap_or_default(),
        "groups": spec.groups.as_deref().unwrap_or_default(),
        "extra": spec.extra.clone().unwrap_or_default(),
    });
    let mut request = json!(names);
    request["signer"] = spec.signer_name.as_str().into();
    request["usages"] = spec.usages.as_deref().unwrap_or_default().into();
    request["expirationSeconds"] = spec.expiration_seconds.unwrap_or_default().into();
    (requester, request)
}
