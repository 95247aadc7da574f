//! One request's way through the gate.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, Method, Request, StatusCode,
    header::{CONNECTION, CONTENT_LENGTH, UPGRADE},
};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    apiserver::Apiserver,
    events::{self, Events},
    guard::Inspection,
    headers, impersonation,
    metrics::Metrics,
    refusal::Refusal,
    relay::{TIME_TO_FINISH, relay},
    token::Pass,
    tokens::Tokens,
    tunnel,
    user::User,
    writes::Writes,
};
use crate::infra::net::listener::Peer;

pub struct Proxy {
    pub tokens: Arc<Tokens>,
    pub apiserver: Arc<Apiserver>,
    pub writes: Writes,
    pub metrics: Metrics,
    pub tunnels: TaskTracker,
    pub stop: CancellationToken,
}

impl Proxy {
    pub async fn answer(&self, request: Request<Incoming>) -> Response {
        let outcome = self.admit(request).await;
        let result = outcome.as_ref().map_or_else(Refusal::label, |_| "forwarded");
        self.metrics.requests.count(result);
        outcome.into_response()
    }

    async fn admit(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        let peer = request.extensions().get::<Arc<Peer>>().cloned();
        let peer = peer.ok_or_else(|| Refusal::BadRequest("the request came on no connection".to_owned()))?;
        let pass =
            Arc::new(self.tokens.admit(&headers::token(request.headers())?, peer.address.ip().to_canonical()).await?);
        peer.account.identify(&pass.identity.user().username);
        let too_late = async {
            let refusal = pass.ended().await;
            sleep(TIME_TO_FINISH).await;
            if refusal == Refusal::Unconfirmed { Refusal::Abandoned } else { refusal }
        };
        tokio::select! {
            biased;
            refusal = too_late => Err(refusal),
            outcome = self.forward(request, &pass, &peer) => outcome,
        }
    }

    async fn forward(&self, request: Request<Incoming>, pass: &Arc<Pass>, peer: &Peer) -> Result<Response, Refusal> {
        check_target(&request)?;
        let mut request = request.map(Body::new);
        if let Some((guard, agent)) = pass.identity.guard() {
            let Self { apiserver, writes, metrics, .. } = self;
            let inspection = Inspection { guard, agent, identity: &pass.identity, peer, apiserver, writes, metrics };
            request = Box::pin(inspection.run(request)).await?;
        }
        let address = peer.address.ip().to_canonical();
        let assumed = match User::requested(request.headers()).map_err(Refusal::BadRequest)? {
            Some(wanted) => Some(impersonation::authorize(&self.apiserver, &pass.identity, wanted, address).await?),
            None => None,
        };
        let (mut head, body) = request.into_parts();
        let is_watch = events::is_watch(&head.uri);
        let upgrade = headers::upgrade(&head.headers).zip(head.extensions.remove::<hyper::upgrade::OnUpgrade>());

        let mut outgoing = Request::new(Body::empty());
        (*outgoing.method_mut(), *outgoing.uri_mut()) = (head.method, head.uri);
        let mut forwarded = headers::forwardable(head.headers);
        if let Ok(address) = HeaderValue::try_from(address.to_string()) {
            forwarded.insert("x-forwarded-for", address);
        }
        if let Some((protocol, _)) = &upgrade {
            forwarded.remove(CONTENT_LENGTH);
            forwarded.extend([(CONNECTION, HeaderValue::from_static("Upgrade")), (UPGRADE, protocol.clone())]);
        } else {
            *outgoing.body_mut() = relay(body, None, self.cut(pass, false));
        }
        *outgoing.headers_mut() = forwarded;

        let mut response = self.apiserver.send(outgoing, assumed.as_ref().unwrap_or(&pass.identity)).await?;
        // Only a 101 joins the two connections. After any other answer the apiserver still reads HTTP, and the caller
        // could write requests of its own on a connection that holds the gate's certificate.
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (_, caller) =
                upgrade.ok_or(Refusal::Apiserver("the apiserver switched protocols unasked".to_owned()))?;
            let (apiserver, pass, account) =
                (hyper::upgrade::on(&mut response), Arc::clone(pass), Arc::clone(&peer.account));
            self.tunnels.spawn(async move { tunnel::carry(caller, apiserver, &pass, &account).await });
            return Ok(response.map(|_| Body::empty()));
        }
        headers::remove_hop_by_hop(response.headers_mut());
        *response.version_mut() = head.version;
        let events = Events::of(&response).filter(|_| is_watch);
        Ok(response.map(|body| relay(body, events, self.cut(pass, is_watch))))
    }

    /// Waits for the token's end. A watch never finishes, so a stop ends it too: its informer finds another replica.
    fn cut(&self, pass: &Arc<Pass>, is_watch: bool) -> impl Future<Output = ()> + use<> {
        let (pass, stop) = (Arc::clone(pass), self.stop.clone());
        async move {
            let drained = async {
                stop.cancelled().await;
                // After the listener has sent its GOAWAY, so that the informer reconnects elsewhere, and not all at once.
                sleep(Duration::from_millis(fastrand::u64(100..2000))).await;
            };
            tokio::select! {
                _ = pass.ended() => {}
                () = drained, if is_watch => {}
            }
        }
    }
}

/// The kubeconfig's URL may have a path, and `..` would carry the gate's credential out of it.
fn check_target<B>(request: &Request<B>) -> Result<(), Refusal> {
    let path = request.uri().path();
    let climbs = percent_decode_str(path).decode_utf8_lossy().split(['/', '\\']).any(|segment| segment == "..");
    if request.method() == Method::CONNECT || !path.starts_with('/') || climbs {
        return Err(Refusal::BadRequest("the request must be for a path of the API, with no '..' in it".to_owned()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_cannot_leave_the_api() {
        let check = |method, uri| check_target(&Request::builder().method(method).uri(uri).body(()).unwrap());
        assert!(check("GET", "/api/v1/namespaces/a..b?x=/../").is_ok());
        for (method, uri) in [("GET", "/../x"), ("GET", "/a/%2e%2E%2fx"), ("OPTIONS", "*"), ("CONNECT", "localhost:1")]
        {
            assert!(check(method, uri).is_err(), "{uri}");
        }
    }
}
