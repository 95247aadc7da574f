//! What `doctor` found. The names of steps, statuses and causes are public: scripts match on them.

use std::fmt::{self, Display};

use serde::Serialize;

/// In the order in which they are made.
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

#[derive(Debug, Serialize)]
pub struct Finding {
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<&'static str>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mend: Option<String>,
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

    /// With `strict`, a warning counts against it, and so does a check that was wanted and could not be made.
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

    /// Says whether the steps that build on this one can go on. A later finding replaces an earlier one.
    pub(super) fn add(&mut self, name: Step, finding: Finding) -> bool {
        let (holds, check) = (finding.status != Status::Failed, Check { name, finding });
        (self.show)(Event::Checked(&check));
        self.checks.retain(|earlier| earlier.name != name);
        self.checks.push(check);
        holds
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
        self.skip(&Step::OF_THE_SERVER, "interrupted");
        self.skip(&Step::OF_THE_CLUSTER, "interrupted");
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

/// The steps in no list appear only where they apply.
impl Step {
    pub(super) const OF_THE_SERVER: [Self; 7] =
        [Self::Connection, Self::Certificate, Self::Issuer, Self::Keys, Self::Clock, Self::Exchange, Self::Review];
    pub(super) const OF_THE_TOKEN: [Self; 5] =
        [Self::Cluster, Self::ClusterClock, Self::Authenticator, Self::Revocation, Self::Bypass];
    pub(super) const OF_THE_CLUSTER: [Self; 7] = {
        let [a, b, c, d, e] = Self::OF_THE_TOKEN;
        [a, b, c, d, e, Self::PermanentTokens, Self::AgentBindings]
    };
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

impl Finding {
    pub(super) fn passed(message: impl Display) -> Self {
        Self { status: Status::Passed, cause: None, message: message.to_string(), mend: None, seconds: None }
    }

    pub(super) fn skipped(why: impl Display) -> Self {
        Self { status: Status::Skipped, ..Self::passed(why) }
    }

    pub(super) fn failed(cause: &'static str, message: impl Display, mend: impl Display) -> Self {
        Self { status: Status::Failed, cause: Some(cause), mend: Some(mend.to_string()), ..Self::passed(message) }
    }

    pub(super) fn warning(cause: &'static str, message: impl Display, mend: impl Display) -> Self {
        Self { status: Status::Warning, ..Self::failed(cause, message, mend) }
    }

    pub(super) fn measured(self, time: std::time::Duration) -> Self {
        Self { seconds: Some((time.as_secs_f64() * 100.0).round() / 100.0), ..self }
    }
}
