//! What is known of each kind of IdP: its trust, and the claims that a rule must demand of it.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::answers::{Answers, Questions};
use crate::domain::targets::Target;

const GITHUB: &str = "https://token.actions.githubusercontent.com";
const GITLAB: &str = "https://gitlab.com";
const ENTRA: [&str; 2] = ["https://login.microsoftonline.com/", "https://sts.windows.net/"];
/// Anybody can have an account in this tenant.
const PERSONAL_ACCOUNTS: &str = "9188040d-6c67-4c5b-b112-36a304b66dad";
const IN_CLUSTER: &str = "https://kubernetes.default.svc";

#[derive(Clone, Copy, PartialEq)]
pub enum Preset {
    Github,
    Gitlab,
    Entra,
    Okta,
    Keycloak,
    Kubernetes,
    Other,
}

pub struct Proposal {
    pub name: &'static str,
    pub issuer: String,
    pub audience: String,
    /// More lines of the trust's entry.
    pub more: &'static str,
    pub callers: Condition,
    pub admins: Option<Condition>,
}

pub struct Condition {
    /// In words.
    pub who: String,
    pub demands: Vec<Demand>,
}

/// One term of a rule's `when`, with a value of its claim that meets it and one that does not.
pub struct Demand {
    pub expression: String,
    pub claim: &'static str,
    pub good: Value,
    pub bad: Value,
    pub why: &'static str,
}

const NAMES: [(&str, Preset); 7] = [
    ("github", Preset::Github),
    ("gitlab", Preset::Gitlab),
    ("entra", Preset::Entra),
    ("okta", Preset::Okta),
    ("keycloak", Preset::Keycloak),
    ("kubernetes", Preset::Kubernetes),
    ("corp", Preset::Other),
];

impl Preset {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        NAMES.iter().find(|(known, _)| *known == name.trim_end_matches("-actions")).map(|(_, preset)| *preset)
    }

    /// Also its trust's.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].0
    }

    pub fn of_issuer(issuer: &str) -> Self {
        let host = issuer.split('/').nth(2).unwrap_or_default();
        match () {
            () if issuer.starts_with(GITHUB) => Self::Github,
            () if host.starts_with("gitlab.") => Self::Gitlab,
            () if ENTRA.iter().any(|prefix| issuer.starts_with(prefix)) => Self::Entra,
            () if host.ends_with(".okta.com") => Self::Okta,
            () if issuer.contains("/realms/") => Self::Keycloak,
            () if issuer.starts_with(IN_CLUSTER) => Self::Kubernetes,
            () => Self::Other,
        }
    }

    /// Takes out of `answers` those that it uses.
    pub fn propose(self, answers: &mut Answers, ask: &Questions, target: &Target) -> Result<Proposal> {
        let tenant = (self == Self::Entra).then(|| entra_tenant(answers, ask)).transpose()?;
        let usual = match self {
            Self::Github => Some(GITHUB.to_owned()),
            Self::Gitlab => Some(GITLAB.to_owned()),
            Self::Kubernetes => Some(format!("{IN_CLUSTER}.cluster.local")),
            _ => tenant.as_ref().map(|tenant| format!("{}{tenant}/v2.0", ENTRA[0])),
        };
        let issuer = ask.take(&mut answers.idp_issuer, "--idp-issuer", "The `iss` of its JWTs?", usual.as_deref())?;
        if issuer.starts_with(IN_CLUSTER) && answers.idp_jwks_file.is_none() {
            let question = "Only a pod can reach this issuer. Which file has `kubectl get --raw /openid/v1/jwks`?";
            answers.idp_jwks_file = Some(ask.take(&mut None, "--idp-jwks-file", question, None)?.into());
        }
        let audience = match self {
            Self::Entra => ask.take(&mut answers.audience, "--audience", "The client id of Brevet's app?", None),
            _ => ask.take(&mut answers.audience, "--audience", "The `aud` of its JWTs?", Some("brevet")),
        }?;
        let (callers, admins) = match self {
            Self::Github | Self::Gitlab => (self.jobs(answers, ask)?, None),
            Self::Kubernetes => {
                let account = format!("system:serviceaccount:{}:{}", target.namespace(), target.secret());
                let account = ask.take(&mut answers.subject, "--subject", "Which service account?", Some(&account))?;
                // Whoever can use a service account in Brevet's own namespace can read the seal anyway.
                (subject(&account), Some(subject("system:serviceaccount:brevet:admin")))
            }
            _ => {
                let callers = match answers.subject {
                    Some(_) => subject(&ask.take(&mut answers.subject, "--subject", "Which `sub`?", None)?),
                    None => {
                        let question = "Which group gets the tokens?";
                        self.group(&ask.take(&mut answers.group, "--group", question, Some(target.namespace()))?)
                    }
                };
                let question = "Which group administers Brevet?";
                let admins = ask.take(&mut answers.admin_group, "--admin-group", question, Some("brevet-admins"))?;
                let in_tenant = |mut condition: Condition| {
                    let own = tenant.iter().map(|id| is("tid", id, "your tenant, by an id that nobody else can get"));
                    condition.demands.splice(..0, own);
                    condition
                };
                (in_tenant(callers), Some(in_tenant(self.group(&admins))))
            }
        };
        Ok(Proposal { name: self.name(), issuer, audience, more: self.more(), callers, admins })
    }

    fn jobs(self, answers: &mut Answers, ask: &Questions) -> Result<Condition> {
        let question = match self {
            Self::Github => "Your organisation's number? `gh api users/NAME --jq .id` prints it",
            _ => "The number of the group that holds the project directly? It is in the group's settings",
        };
        let owner = ask.take(&mut answers.org_id, "--org-id", question, None)?;
        ensure!(
            owner.bytes().all(|byte| byte.is_ascii_digit()),
            "--org-id must be a number, since a stranger can take a name once it is given up. {question}"
        );
        let repository = ask.take(&mut answers.repository, "--repository", "Which repository, as OWNER/NAME?", None)?;
        ensure!(repository.contains('/') && !repository.contains([':', '*']), "--repository takes OWNER/NAME");
        let branch = ask.take(&mut answers.branch, "--branch", "From which branch?", Some("main"))?;
        let branch = branch.trim_start_matches("refs/heads/");
        let by_id = "yours, by an id. A name is not enough: a stranger can take it once it is given up";
        let demands = match self {
            Self::Github => vec![
                is("repository_owner_id", &owner, by_id),
                is("repository", &repository, "this repository alone"),
                is("ref", &format!("refs/heads/{branch}"), "protect this branch: whoever can push to it gets tokens"),
                Demand {
                    expression: r#"claims.event_name in ["push", "workflow_dispatch", "schedule"]"#.to_owned(),
                    bad: json!("pull_request_target"),
                    ..is(
                        "event_name",
                        "push",
                        "a stranger's pull request or comment can start a job on that branch too",
                    )
                },
            ],
            _ => vec![
                is("namespace_id", &owner, by_id),
                is("project_path", &repository, "this project alone"),
                is("ref_path", &format!("refs/heads/{branch}"), "this branch, and no tag of the same name"),
                Demand { bad: json!("false"), ..is("ref_protected", "true", "whoever can push to it gets tokens") },
            ],
        };
        Ok(Condition { who: format!("the jobs of {repository} on the branch {branch}"), demands })
    }

    fn group(self, name: &str) -> Condition {
        let (claim, kind, name, why) = match self {
            Self::Entra => ("roles", "app role", name.to_owned(), "an app role, since any user can make a group"),
            Self::Keycloak => {
                let why = "the full path, from a Group Membership mapper, since a subgroup can have any name";
                ("groups", "group", format!("/{}", name.trim_start_matches('/')), why)
            }
            _ => {
                ("groups", "group", name.to_owned(), "have the IdP send this claim, and let no user make such a group")
            }
        };
        let expression = format!("{} in claims.{claim}", json!(name));
        let demand = Demand { expression, claim, good: json!([name]), bad: json!([format!("not-{name}")]), why };
        Condition { who: format!("the members of the {kind} {name}"), demands: vec![demand] }
    }

    fn more(self) -> &'static str {
        match self {
            Self::Github => {
                "# A JWT that leaks after its use is worthless. --from-github-actions gets a new one each time.\n\
                 singleUse: true\n\
                 # `brevet tokens` shows these claims.\n\
                 record: [repository, run_id, actor]"
            }
            Self::Gitlab => "# `brevet tokens` shows these claims.\nrecord: [project_path, pipeline_id, user_login]",
            Self::Kubernetes => "",
            _ => {
                "# For `brevet login`, register a public client, and add its id to `audiences` too:\n# login: {clientId: ID}"
            }
        }
    }
}

/// The tenant's id, which an issuer of Entra's holds too.
fn entra_tenant(answers: &mut Answers, ask: &Questions) -> Result<String> {
    let in_issuer = answers.idp_issuer.as_deref().and_then(|issuer| issuer.split('/').nth(3)).map(str::to_owned);
    answers.org_id = answers.org_id.take().or(in_issuer);
    let id = ask.take(&mut answers.org_id, "--org-id", "Your Entra tenant's id?", None)?.to_lowercase();
    let is_guid = id.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && hex::decode(id.replace('-', "")).is_ok();
    (is_guid && id != PERSONAL_ACCOUNTS).then_some(id).context(
        "give your own Entra tenant's id, which is a GUID. `common`, `organizations` and the tenant of personal \
         accounts are everybody's",
    )
}

fn subject(name: &str) -> Condition {
    Condition { who: format!("the subject {name}"), demands: vec![is("sub", name, "this caller alone")] }
}

/// A JSON string is a CEL string too.
fn is(claim: &'static str, value: &str, why: &'static str) -> Demand {
    let expression = format!("claims.{claim} == {}", json!(value));
    Demand { expression, claim, good: json!(value), bad: json!(format!("{value}-other")), why }
}
