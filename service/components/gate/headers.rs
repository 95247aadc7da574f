//! Which headers cross the gate, and where a caller's token is found.

use base64::prelude::*;
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{AUTHORIZATION, CONNECTION, SEC_WEBSOCKET_PROTOCOL, UPGRADE},
};

use super::refusal::Refusal;

/// Browsers cannot set `Authorization` on a WebSocket, so Kubernetes takes a token as a subprotocol too.
const BEARER_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings"];
/// Never forwarded: the caller's credentials, and the headers that only a proxy may set, which the apiserver might
/// believe because they come from the gate.
const WITHHELD: [&str; 5] = ["authorization", "host", "expect", "forwarded", "x-real-ip"];
const WITHHELD_PREFIXES: [&str; 4] = ["impersonate-", "x-remote-", "x-forwarded-", "proxy-"];

/// The caller's token.
pub fn token(headers: &HeaderMap) -> Result<String, Refusal> {
    let from_headers = headers.get_all(AUTHORIZATION).iter().filter_map(|value| {
        let (scheme, token) = value.to_str().ok()?.trim().split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().to_owned())
    });
    let is_websocket = upgrade(headers).is_some_and(|protocol| protocol == "websocket");
    let from_protocols = list(headers, &SEC_WEBSOCKET_PROTOCOL).filter(|_| is_websocket).filter_map(|protocol| {
        String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(protocol.strip_prefix(BEARER_PROTOCOL)?).ok()?).ok()
    });
    let mut tokens = from_headers.chain(from_protocols);
    match tokens.next() {
        Some(token) if tokens.all(|other| other == token) => Ok(token),
        Some(_) => Err(Refusal::Unauthorized("the request has more than one token".to_owned())),
        None => Err(Refusal::Unauthorized("the request has no bearer token".to_owned())),
    }
}

/// The protocol to which the caller wants to switch, if it is one of the two that Kubernetes speaks. Any other is
/// ignored: through `h2c`, say, a caller could send requests that the gate never sees.
pub fn upgrade(headers: &HeaderMap) -> Option<HeaderValue> {
    list(headers, &CONNECTION).find(|option| option.eq_ignore_ascii_case("upgrade"))?;
    let known = |asked: &str| ["websocket", "SPDY/3.1"].into_iter().find(|name| name.eq_ignore_ascii_case(asked));
    list(headers, &UPGRADE).find_map(known).map(HeaderValue::from_static)
}

/// The headers of a request that may go on to the apiserver. The gate adds its own only after this, so that a caller
/// cannot have them removed by listing them in `Connection`.
pub fn forwardable(mut headers: HeaderMap) -> HeaderMap {
    remove_hop_by_hop(&mut headers);
    let protocols: Vec<_> = list(&headers, &SEC_WEBSOCKET_PROTOCOL)
        .filter(|protocol| !protocol.to_ascii_lowercase().starts_with(BEARER_PROTOCOL))
        .collect();
    let protocols = HeaderValue::try_from(protocols.join(", ")).ok().filter(|value| !value.is_empty());
    headers.remove(SEC_WEBSOCKET_PROTOCOL);
    headers.extend(protocols.map(|value| (SEC_WEBSOCKET_PROTOCOL, value)));
    let withheld: Vec<_> = headers.keys().filter(|name| is_withheld(name)).cloned().collect();
    for name in withheld {
        headers.remove(name);
    }
    headers
}

/// Removes the standard hop-by-hop headers, and any that the `Connection` header lists.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<_> = list(headers, &CONNECTION).map(str::to_owned).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// Some servers read `_` as `-`, and one of them may stand behind the apiserver.
fn is_withheld(name: &HeaderName) -> bool {
    let name = name.as_str().replace('_', "-");
    WITHHELD.contains(&name.as_str()) || WITHHELD_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn list<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a str> + use<'a> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn credentials_and_the_claims_of_a_proxy_stay_behind() {
        let given = headers(&[
            ("Authorization", "Bearer t"),
            ("Proxy-Authorization", "Basic eDp5"),
            ("Impersonate-Anything", "x"),
            ("Impersonate_User", "admin"),
            ("X-Remote-User", "admin"),
            ("X-Remote-Extra-Scopes", "all"),
            ("X_Remote_Group", "system:masters"),
            ("X-Forwarded-For", "192.0.2.1"),
            ("X-Real-Ip", "192.0.2.1"),
            ("Connection", "keep-alive, X-Hop"),
            ("X-Hop", "1"),
            ("Upgrade", "h2c"),
            ("Sec-WebSocket-Protocol", "base64url.bearer.authorization.k8s.io.dA, v5.channel.k8s.io"),
            ("Accept", "*/*"),
        ]);
        assert_eq!(forwardable(given), headers(&[("Sec-WebSocket-Protocol", "v5.channel.k8s.io"), ("Accept", "*/*")]));
    }

    #[test]
    fn a_request_has_exactly_one_token() {
        let protocol = ("Sec-WebSocket-Protocol", "v5.channel.k8s.io,base64url.bearer.authorization.k8s.io.dA");
        let websocket = [("Connection", "keep-alive, Upgrade"), ("Upgrade", "WebSocket"), protocol];
        assert_eq!(token(&headers(&[("Authorization", "bearer t")])).unwrap(), "t");
        assert_eq!(token(&headers(&websocket)).unwrap(), "t");
        assert!(token(&headers(&[protocol])).is_err());
        assert!(token(&headers(&[("Authorization", "Basic eDp5")])).is_err());
        assert!(token(&headers(&[&websocket[..], &[("Authorization", "Bearer u")]].concat())).is_err());
    }

    #[test]
    fn only_the_protocols_of_kubernetes_are_upgraded_to() {
        let asking = |protocol| upgrade(&headers(&[("Connection", "Upgrade"), ("Upgrade", protocol)]));
        assert_eq!(asking("spdy/3.1").unwrap(), "SPDY/3.1");
        assert_eq!(asking("h2c"), None);
        assert_eq!(upgrade(&headers(&[("Upgrade", "websocket")])), None);
    }
}
