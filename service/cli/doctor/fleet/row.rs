//! What `doctor --fleet` says about one member. The fields and the causes are public: scripts match on them.

use std::fmt::Display;

use serde::Serialize;

use crate::{
    cli::doctor::report::{Finding, Status},
    domain::time::Span,
    server::members::Mode,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub mode: Option<Mode>,
    /// Null for a name that has no Cluster.
    pub ready: Option<bool>,
    pub credential: Credential,
    /// Until the first of its stored tokens expires. Null if none is stored, or if none expires.
    pub seconds_left: Option<i64>,
    pub problems: Vec<Finding>,
}

/// What Karmada or the agent signs in with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Credential {
    /// A token of Brevet's, which the projector keeps in a Secret.
    Projected,
    /// A token of Brevet's, which the agent gets when it needs one, and keeps only in memory.
    OnDemand,
    /// A token or a certificate that Brevet can neither renew nor revoke.
    Permanent,
    /// The member could not be looked into.
    Unknown,
    None,
}

impl Row {
    pub const HEADINGS: [&str; 6] = ["NAME", "MODE", "READY", "CREDENTIAL", "LEFT", "PROBLEMS"];

    pub fn fail(&mut self, cause: &'static str, message: impl Display, fix: impl Display) {
        self.problems.push(Finding::failed(cause, message, fix));
    }

    pub fn warn(&mut self, cause: &'static str, message: impl Display, fix: impl Display) {
        self.problems.push(Finding::warning(cause, message, fix));
    }

    pub fn skip(&mut self, cause: &'static str, message: impl Display, fix: impl Display) {
        self.problems.push(Finding { status: Status::Skipped, ..Finding::failed(cause, message, fix) });
    }

    pub fn cells(&self) -> [String; 6] {
        let mut causes: Vec<&str> = self.problems.iter().filter_map(|problem| problem.cause).collect();
        causes.dedup();
        [
            self.name.clone(),
            self.mode.map(|mode| mode.to_string()).unwrap_or_default(),
            self.ready.map(|ready| if ready { "yes" } else { "no" }).unwrap_or_default().to_owned(),
            serde_json::json!(self.credential).as_str().unwrap_or_default().to_owned(),
            self.seconds_left.map(|left| Span::from_secs(left.max(0).unsigned_abs()).to_string()).unwrap_or_default(),
            causes.join(", "),
        ]
    }

    pub fn explanations(&self) -> Vec<String> {
        let explain = |problem: &Finding| {
            let (status, cause) = (problem.status.label(), problem.cause.unwrap_or_default());
            [
                String::new(),
                format!("{status:9}{} ({cause}): {}", self.name, problem.message),
                format!("{:9}fix: {}", "", problem.fix.as_deref().unwrap_or_default()),
            ]
        };
        self.problems.iter().flat_map(explain).collect()
    }
}
