//! Telling a Secret's owner what is happening, by Events, and the operator, by the log.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::{
        core::v1::{ObjectReference, Secret},
        events::v1::Event,
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Resource,
    api::{ObjectMeta, PostParams},
};
use tokio::sync::Semaphore;

use super::queue::Queue;
use crate::{
    client::renewal::Lease,
    domain::text::printable,
    infra::{kubernetes::describe, net::outbound::TIMEOUT},
};

/// Beyond this many unsent Events, new ones are only logged.
const BACKLOG: usize = 4096;
/// The apiserver's limit.
const LONGEST_NOTE: usize = 1024;

/// An Event's `reason`. The names are public.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Filled,
    Refused,
    RenewalFailed,
    Expired,
    Unfillable,
    Overwritten,
    ShortLifetime,
    SharedUsername,
}

impl Reason {
    fn is_fixed_by_a_token(self) -> bool {
        matches!(self, Self::Refused | Self::RenewalFailed | Self::Expired | Self::Unfillable)
    }

    /// How long to wait before reporting this reason again. It is under the hour for which Kubernetes keeps an Event.
    fn quiet(self) -> Duration {
        Duration::from_secs(if self.is_fixed_by_a_token() { 5 * 60 } else { 45 * 60 })
    }
}

/// Sends Events in the background, so that a slow apiserver delays no renewal.
pub struct Events {
    cluster: kube::Client,
    instance: String,
    queue: Queue,
    backlog: Arc<Semaphore>,
}

impl Events {
    pub fn new(cluster: kube::Client) -> Self {
        let instance = std::env::var("HOSTNAME").ok().filter(|name| (1..=128).contains(&name.len()));
        let instance = instance.unwrap_or_else(|| "projector".to_owned());
        Self { cluster, instance, queue: Queue::new(4, 2), backlog: Arc::new(Semaphore::new(BACKLOG)) }
    }

    async fn send(&self, secret: &ObjectReference, reason: Reason, mut note: String) -> Result<(), String> {
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("brevet-projector-".to_owned()), ..ObjectMeta::default() },
            event_time: Some(MicroTime(jiff::Timestamp::now())),
            type_: Some(if reason == Reason::Filled { "Normal" } else { "Warning" }.to_owned()),
            action: Some("Project".to_owned()),
            reason: Some(format!("{reason:?}")),
            note: Some(note),
            regarding: Some(secret.clone()),
            reporting_controller: Some("brevet.dev/projector".to_owned()),
            reporting_instance: Some(self.instance.clone()),
            ..Event::default()
        };
        let api = Api::namespaced(self.cluster.clone(), secret.namespace.as_deref().unwrap_or_default());
        match tokio::time::timeout(TIMEOUT, api.create(&PostParams::default(), &event)).await {
            Ok(created) => created.map(drop).map_err(|error| describe(&error)),
            Err(_) => Err("no answer in time".to_owned()),
        }
    }
}

/// Reports on one Secret, and suppresses repeated warnings.
pub struct Reporter {
    events: Arc<Events>,
    secret: Arc<ObjectReference>,
    name: String,
    reported: Vec<(Reason, Lease)>,
}

impl Reporter {
    pub fn new(events: Arc<Events>, secret: &Secret) -> Self {
        let secret = Arc::new(secret.object_ref(&()));
        let name = [&secret.namespace, &secret.name].map(|part| part.as_deref().unwrap_or_default()).join("/");
        Self { events, secret, name, reported: Vec::new() }
    }

    /// Logs a warning and records an Event. Returns `false`, and does neither, if this reason was reported recently.
    pub fn warn(&mut self, reason: Reason, note: &str) -> bool {
        self.reported.retain(|(_, quiet)| !quiet.left().is_zero());
        if self.reported.iter().any(|(reported, _)| *reported == reason) {
            return false;
        }
        self.reported.push((reason, Lease::new(reason.quiet())));
        tracing::warn!(secret = self.name, ?reason, "{note}");
        self.publish(reason, note);
        true
    }

    pub fn filled(&self, note: &str) {
        tracing::info!(secret = self.name, "{note}");
        self.publish(Reason::Filled, note);
    }

    /// Lets the next failure be reported at once. Returns whether a failure had been reported.
    pub fn forget_failures(&mut self) -> bool {
        let before = self.reported.len();
        self.reported.retain(|(reason, _)| !reason.is_fixed_by_a_token());
        self.reported.len() < before
    }

    fn publish(&self, reason: Reason, note: &str) {
        let Ok(backlog_permit) = Arc::clone(&self.events.backlog).try_acquire_owned() else { return };
        let (events, secret, note) = (Arc::clone(&self.events), Arc::clone(&self.secret), printable(note).into_owned());
        tokio::spawn(async move {
            let queue = events.queue.for_namespace(secret.namespace.as_deref().unwrap_or_default());
            let _held = (backlog_permit, queue.acquire().await);
            if let Err(why) = Box::pin(events.send(&secret, reason, note)).await {
                tracing::warn!(namespace = secret.namespace, "cannot record an Event: {why}");
            }
        });
    }
}
