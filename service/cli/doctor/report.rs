//! What `doctor` found. The names of steps, statuses and causes are public: scripts match on them.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::domain::text::printable;

/// The checks, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Connection,
    Certificate,
    Issuer,
    Keys,
    Clock,
    Exchange,
    Review,
    Cluster,
    ClusterClock,
    Authenticator,
    Confinement,
    Revocation,
    Streams,
    Bypass,
    PermanentTokens,
    AgentBindings,
    AgentGate,
    KarmadaVersion,
}

/// The checks that `--skip` can leave out.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Optional {
    Cluster,
    Revocation,
    PermanentTokens,
    AgentBindings,
    AgentGate,
    KarmadaVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Warning,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub struct Check {
    pub name: Step,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<&'static str>,
    pub message: String,
    /// What to do about it. Scripts know this field as `mend`.
    #[serde(rename = "mend", skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// What was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

/// What a reader sees while the checks run.
pub enum Event<'a> {
    Checked(&'a Check),
    Progress(String),
}

pub struct Report<'a> {
    pub checks: Vec<Check>,
    pub was_interrupted: bool,
    unwanted: Vec<Step>,
    show: &'a dyn Fn(Event<'_>),
}

const UNWANTED: &str = "unwanted";

impl<'a> Report<'a> {
    pub fn new(unwanted: Vec<Step>, show: &'a dyn Fn(Event<'_>)) -> Self {
        Self { checks: Vec::new(), was_interrupted: false, unwanted, show }
    }

    pub fn count(&self, status: Status) -> usize {
        self.checks.iter().filter(|check| check.finding.status == status).count()
    }

    /// Whether the run passed. With `strict`, a warning fails it, and so does a check that was wanted but could not
    /// run.
    pub fn is_ok(&self, strict: bool) -> bool {
        let is_ok = |Check { finding, .. }: &Check| match finding.status {
            Status::Passed => true,
            Status::Failed => false,
            Status::Warning | Status::Skipped => !strict || finding.cause == Some(UNWANTED),
        };
        !self.was_interrupted && self.checks.iter().all(is_ok)
    }

    pub(super) fn wants(&self, step: Step) -> bool {
        !self.unwanted.contains(&step)
    }

    /// Records a finding, in place of any earlier one for this step. Returns whether the steps that depend on it can
    /// run.
    pub(super) fn add(&mut self, name: Step, finding: Finding) -> bool {
        let (can_continue, check) = (finding.status != Status::Failed, Check { name, finding });
        (self.show)(Event::Checked(&check));
        self.checks.retain(|earlier| earlier.name != name);
        self.checks.push(check);
        can_continue
    }

    /// Shows as skipped those of these steps that have no finding yet.
    pub(super) fn skip(&mut self, steps: &[Step], why: &str) {
        self.add_missing(steps, || Finding::skipped(why));
    }

    pub(super) fn leave_out(&mut self, steps: &[Step]) {
        self.add_missing(steps, || Finding { cause: Some(UNWANTED), ..Finding::skipped("left out by --skip") });
    }

    pub(super) fn interrupt(&mut self) {
        self.was_interrupted = true;
        self.skip(&Step::SERVER_STEPS, "interrupted");
        self.skip(&Step::CLUSTER_STEPS, "interrupted");
    }

    pub(super) fn progress(&self, text: String) {
        (self.show)(Event::Progress(text));
    }

    fn add_missing(&mut self, steps: &[Step], finding: impl Fn() -> Finding) {
        for step in steps {
            if self.checks.iter().all(|check| check.name != *step) {
                self.add(*step, finding());
            }
        }
    }
}

/// Groups of steps that are skipped together. A step that is in no group appears in the report only where it applies.
impl Step {
    pub(super) const SERVER_STEPS: [Self; 7] =
        [Self::Connection, Self::Certificate, Self::Issuer, Self::Keys, Self::Clock, Self::Exchange, Self::Review];
    pub(super) const TOKEN_STEPS: [Self; 5] =
        [Self::Cluster, Self::ClusterClock, Self::Authenticator, Self::Revocation, Self::Bypass];
    pub(super) const CLUSTER_STEPS: [Self; 7] = {
        let [a, b, c, d, e] = Self::TOKEN_STEPS;
        [a, b, c, d, e, Self::PermanentTokens, Self::AgentBindings]
    };
}

impl Optional {
    pub fn step(self) -> Step {
        match self {
            Self::Cluster => Step::Cluster,
            Self::Revocation => Step::Revocation,
            Self::PermanentTokens => Step::PermanentTokens,
            Self::AgentBindings => Step::AgentBindings,
            Self::AgentGate => Step::AgentGate,
            Self::KarmadaVersion => Step::KarmadaVersion,
        }
    }
}

impl Status {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Passed => "ok",
            Self::Warning => "WARNING",
            Self::Failed => "FAILED",
            Self::Skipped => "skipped",
        }
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, finding } = self;
        write!(f, "{:9}{name:18}{}", finding.status.label(), printable(&finding.message))?;
        match finding.cause.zip(finding.fix.as_deref()) {
            Some((cause, fix)) => write!(f, "\n{:27}mend ({cause}): {}", "", printable(fix)),
            None => Ok(()),
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

impl Finding {
    pub(super) fn passed(message: impl Display) -> Self {
        Self { status: Status::Passed, cause: None, message: message.to_string(), fix: None, seconds: None }
    }

    pub(super) fn skipped(why: impl Display) -> Self {
        Self { status: Status::Skipped, ..Self::passed(why) }
    }

    pub(super) fn failed(cause: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Failed, cause: Some(cause), fix: Some(fix.to_string()), ..Self::passed(message) }
    }

    pub(super) fn warning(cause: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Warning, ..Self::failed(cause, message, fix) }
    }

    pub(super) fn measured(self, time: std::time::Duration) -> Self {
        Self { seconds: Some((time.as_secs_f64() * 100.0).round() / 100.0), ..self }
    }
}
