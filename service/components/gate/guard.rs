//! A karmada-agent's request on a control plane: reading what the guard's rules need, and acting on their answer.

use std::{sync::Arc, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Request, StatusCode, Uri,
    header::{ACCEPT, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE},
    request::Parts,
};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::{
    apiserver::Apiserver,
    headers,
    metrics::Metrics,
    refusal::Refusal,
    user::{Identity, User},
    writes::{CLUSTER, Kind, WORK, Writes},
};
use crate::{
    domain::{
        authorization::{
            Agent,
            guard::{self, CLUSTER_API, Guard, Objection, Route, Write},
        },
        text::quoted,
    },
    infra::{
        net::listener::{Buffer, Peer, guarded},
        observe::audit::{self, Refused},
    },
};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const JSON: &str = "application/json";

/// One request of an agent.
pub struct Inspection<'a> {
    pub guard: &'a Guard,
    pub agent: Agent<'a>,
    pub identity: &'a Identity,
    pub peer: &'a Peer,
    pub apiserver: &'a Apiserver,
    pub writes: &'a Writes,
    pub metrics: &'a Metrics,
}

enum Finding {
    Unchanged,
    Target(Uri),
    Body(Bytes),
    Objection(Objection),
    /// What it must be compared with could not be read.
    Unjudged(Refusal),
}

impl Inspection<'_> {
    /// The request as it may go on. With `auditOnly`, that is the request as it came.
    pub async fn run(&self, request: Request<Body>) -> Result<Request<Body>, Refusal> {
        let (mut head, mut body) = request.into_parts();
        let finding = self.examine(&head, &mut body).await?;
        if let Finding::Objection(objection) = &finding {
            self.record(&head, objection);
        }
        match finding {
            _ if self.guard.audit_only => {}
            Finding::Unchanged => {}
            Finding::Target(uri) => head.uri = uri,
            Finding::Body(json) => {
                head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
                head.headers.insert(CONTENT_LENGTH, json.len().into());
                body = json.into();
            }
            Finding::Objection(objection) => return Err(objection.into()),
            Finding::Unjudged(refusal) => return Err(refusal),
        }
        Ok(Request::from_parts(head, body))
    }

    /// An error is a limit that was passed, which holds with `auditOnly` too. Otherwise `body` can still be sent.
    async fn examine(&self, head: &Parts, body: &mut Body) -> Result<Finding, Refusal> {
        // As another user it would not be guarded, and in a tunnel nothing can be seen.
        if User::requested(&head.headers) != Ok(None) {
            return Ok(Finding::Objection(Objection::forbidden("no agent may impersonate")));
        }
        if headers::upgrade(&head.headers).is_some() {
            return Ok(Finding::Objection(Objection::forbidden("no agent may upgrade its connection")));
        }
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        Ok(match guard::route(self.agent, head.method.as_str(), path, query) {
            Ok(Route::Unchanged) => Finding::Unchanged,
            Ok(Route::Narrowed(query)) => match format!("{path}?{query}").parse() {
                Ok(uri) => Finding::Target(uri),
                Err(_) => Finding::Objection(Objection::Malformed("the query is too long".to_owned())),
            },
            Ok(Route::Write(write)) if is_plain_json(&head.headers) => Box::pin(self.write(write, body)).await?,
            Ok(Route::Work { is_new }) if is_plain_json(&head.headers) => Box::pin(self.work(is_new, body)).await?,
            Ok(Route::Write(_) | Route::Work { .. }) => Finding::Objection(Objection::Unsupported(format!(
                "an agent must send its Cluster and its Works as {JSON}, uncompressed"
            ))),
            Err(objection) => Finding::Objection(objection),
        })
    }

    async fn write(&self, write: Write, body: &mut Body) -> Result<Finding, Refusal> {
        let (sent, place) = self.receive(CLUSTER, body).await?;
        let path = format!("{CLUSTER_API}/clusters/{}", self.agent.cluster);
        let stored = if write == Write::Create { Ok(Bytes::new()) } else { self.stored(CLUSTER, &path).await };
        Ok(match stored.map(|stored| self.guard.judge(self.agent.cluster, write, &stored, &sent)) {
            Ok(Ok(json)) => {
                let hold = self.peer.account.hold(json.capacity());
                Finding::Body(guarded(json.into(), (hold, place)))
            }
            Ok(Err(objection)) => Finding::Objection(objection),
            Err(refusal) => Finding::Unjudged(refusal),
        })
    }

    async fn work(&self, is_new: bool, body: &mut Body) -> Result<Finding, Refusal> {
        let (cluster, (sent, _)) = (self.agent.cluster, self.receive(WORK, body).await?);
        let claims = match guard::claims(&sent, is_new) {
            Ok(claims) => claims,
            Err(objection) => return Ok(Finding::Objection(objection)),
        };
        for claim in claims {
            let stored = match self.stored(WORK, &claim.path(cluster)).await {
                Ok(stored) => Some(stored),
                Err(Refusal::NotFound(_)) => None,
                Err(refusal) => return Ok(Finding::Unjudged(refusal)),
            };
            if let Err(objection) = claim.check(cluster, stored.as_deref()) {
                return Ok(Finding::Objection(objection));
            }
        }
        Ok(Finding::Unchanged)
    }

    /// Reads the body, and puts it back. The write counts as in progress while that or the second result is kept.
    async fn receive(&self, kind: Kind, body: &mut Body) -> Result<(Bytes, Arc<dyn Send + Sync>), Refusal> {
        let place = Arc::new(self.writes.enter(self.agent.cluster, kind).ok_or(Refusal::TooManyWrites)?);
        let sent = timeout(BODY_TIMEOUT, self.read(kind, std::mem::take(body))).await;
        let sent = sent.map_err(|_| Refusal::BadRequest(format!("the {} did not arrive within 10 s", kind.name)))??;
        *body = guarded(sent.clone(), Arc::clone(&place)).into();
        Ok((sent, place))
    }

    /// Read as the agent, so the gate needs no right of its own, and the apiserver counts the read as the agent's.
    async fn stored(&self, kind: Kind, path: &str) -> Result<Bytes, Refusal> {
        #[derive(Deserialize)]
        struct Status {
            message: String,
        }
        let name = path.rsplit('/').next().unwrap_or_default();
        let failed = |why: &str| format!("cannot read the {} {name} to compare the write with: {why}", kind.name);
        let request = Request::get(path).header(ACCEPT, JSON).body(Body::empty());
        let request = request.map_err(|error| Refusal::Apiserver(failed(&error.to_string())))?;
        let (head, body) = self.apiserver.send(request, self.identity).await?.into_parts();
        let body = self.read(kind, body).await.map_err(|why| Refusal::Apiserver(failed(&why.to_string())))?;
        let why = || failed(&serde_json::from_slice::<Status>(&body).map_or(head.status.to_string(), |it| it.message));
        match head.status {
            StatusCode::OK => Ok(body),
            StatusCode::NOT_FOUND => Err(Refusal::NotFound(why())),
            StatusCode::FORBIDDEN => Err(Refusal::Forbidden(why())),
            _ => Err(Refusal::Apiserver(why())),
        }
    }

    /// A whole object, which counts against the memory of the agent's connection until it is dropped.
    async fn read(&self, Kind { name, largest, .. }: Kind, mut body: Body) -> Result<Bytes, Refusal> {
        let mut whole = Buffer::new(&self.peer.account);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Refusal::BadRequest(format!("the {name} did not arrive whole")))?;
            let piece = frame.into_data().unwrap_or_default();
            if whole.size() + piece.len() > largest {
                return Err(Refusal::TooLarge(format!("the {name} is over the limit of {} KiB", largest >> 10)));
            }
            whole.push(&piece);
        }
        Ok(whole.finish())
    }

    fn record(&self, head: &Parts, objection: &Objection) {
        let fields = match objection {
            Objection::Conflict => return,
            Objection::Forbidden { fields, .. } => &fields[..],
            Objection::Malformed(_) | Objection::Unsupported(_) => &[],
        };
        let (event, result) =
            if self.guard.audit_only { ("gate.would_refuse", "would_refuse") } else { ("gate.refused", "refused") };
        self.metrics.guard_objections.count(result);
        let (user, address) = (self.identity.user(), self.peer.address.ip().to_canonical());
        let line = json!({
            "username": user.username, "credentialId": user.credential_id(), "address": address,
            "request": quoted(&format!("{} {}", head.method, head.uri.path())), "reason": objection.to_string(),
            "fields": fields,
        });
        audit::refusal(Refused { address, name: &[&user.username] }, event, &line);
    }
}

/// An apiserver takes a body with no type for JSON too.
fn is_plain_json(headers: &HeaderMap) -> bool {
    let is_json = |value: &HeaderValue| {
        value.to_str().is_ok_and(|text| text.split(';').next().unwrap_or_default().trim().eq_ignore_ascii_case(JSON))
    };
    headers.get_all(CONTENT_TYPE).iter().all(is_json) && !headers.contains_key(CONTENT_ENCODING)
}
