//! The headers of a request at the gate, one `name:value` a line: its token, whom it impersonates, and what goes on.

use std::collections::BTreeSet;

use base64::prelude::*;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{assert_safe_to_show, with_token};
use crate::components::gate::{
    headers::{forwardable, token, upgrade},
    user::{Identity, User},
};

const PROTOCOLS: &str = "sec-websocket-protocol";
const BEARER_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";
const HOP_BY_HOP: [&str; 7] =
    ["connection", "http2-settings", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];

pub fn check(input: &[u8]) -> bool {
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?))
    };
    let headers: HeaderMap = with_token(input).split(|byte| *byte == b'\n').filter_map(header).collect();
    check_forwarding(&headers);
    let (has_token, has_valid_user) = (check_token(&headers), check_impersonation(&headers));
    has_token && has_valid_user
}

fn check_forwarding(headers: &HeaderMap) {
    let forwarded = forwardable(headers.clone());
    let named: Vec<_> = items(headers, "connection").iter().map(|name| name.to_lowercase()).collect();
    assert!(forwarded.keys().all(|name| headers.contains_key(name)));
    for name in headers.keys().map(HeaderName::as_str) {
        let words: Vec<_> = name.split(['-', '_']).collect();
        let is_withheld = matches!(
            words[..],
            ["authorization" | "host" | "expect" | "forwarded"]
                | ["x", "real", "ip"]
                | ["impersonate" | "proxy", _, ..]
                | ["x", "remote" | "forwarded", _, ..]
        );
        if is_withheld || HOP_BY_HOP.contains(&name) || named.iter().any(|hop| hop == name) {
            assert!(!forwarded.contains_key(name), "{name} is forwarded");
        } else if name == PROTOCOLS {
            let mut expected = items(headers, name);
            expected.retain(|protocol| !protocol.to_lowercase().starts_with(BEARER_PROTOCOL));
            assert!(forwarded.get_all(name).iter().all(|value| value.to_str().is_ok()));
            assert_eq!(items(&forwarded, name), expected);
        } else {
            assert_eq!(forwarded.get_all(name), headers.get_all(name), "{name}");
        }
    }
}

fn check_token(headers: &HeaderMap) -> bool {
    let protocol = upgrade(headers);
    if let Some(protocol) = &protocol {
        let has = |name: &str, item: &[u8]| {
            items(headers, name).iter().any(|given| given.as_bytes().eq_ignore_ascii_case(item))
        };
        assert!(protocol == "websocket" || protocol == "SPDY/3.1");
        assert!(has("connection", b"upgrade") && has("upgrade", protocol.as_bytes()));
    }
    let mut offered = BTreeSet::new();
    for value in headers.get_all("authorization").iter().filter_map(|value| value.to_str().ok()).map(str::trim) {
        if value.to_lowercase().starts_with("bearer ") {
            offered.insert(value["bearer ".len()..].trim().to_owned());
        }
    }
    if protocol.is_some_and(|protocol| protocol == "websocket") {
        let encoded = items(headers, PROTOCOLS).into_iter().filter_map(|item| item.strip_prefix(BEARER_PROTOCOL));
        offered.extend(encoded.filter_map(|text| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()));
    }
    let found = token(headers).map_err(assert_safe_to_show).ok();
    assert_eq!(found.as_ref(), offered.first().filter(|_| offered.len() == 1));
    found.is_some()
}

/// The user whom the gate checks must be the user whom the apiserver reads from the headers that the gate writes.
fn check_impersonation(headers: &HeaderMap) -> bool {
    let Ok(requested) = User::requested(headers).map_err(assert_safe_to_show) else { return false };
    let names: Vec<_> = headers.get_all("impersonate-user").iter().map(HeaderValue::as_bytes).collect();
    let Some(user) = requested else {
        assert!(names.concat().is_empty() && !headers.contains_key("impersonate-group"));
        return true;
    };
    assert_eq!(names, [user.username.as_bytes()]);
    assert_eq!(user.groups.len(), headers.get_all("impersonate-group").iter().count());
    let Ok(identity) = Identity::new(user).map_err(assert_safe_to_show) else { return false };

    // HTTP/1.1 trims each value on the way.
    let trimmed = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes().trim_ascii()).unwrap();
    let arrived: HeaderMap = identity.headers().iter().map(|(name, value)| (name.clone(), trimmed(value))).collect();
    assert_eq!(User::requested(&arrived).unwrap().as_ref(), Some(identity.user()));
    true
}

/// The comma-separated items in those of a header's values that are ASCII.
fn items<'a>(headers: &'a HeaderMap, name: &str) -> Vec<&'a str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim).filter(|item| !item.is_empty()).collect()
}
