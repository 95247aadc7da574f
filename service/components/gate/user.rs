//! A Kubernetes user, and the `Impersonate-*` headers that name one.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{percent_decode_str, percent_encode_byte};
use serde::{Deserialize, Serialize};

use crate::domain::{
    authorization::{
        Agent,
        guard::{Guard, MARK},
    },
    text::quoted,
};

const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
const USER: HeaderName = HeaderName::from_static("impersonate-user");
const UID: HeaderName = HeaderName::from_static("impersonate-uid");
const GROUP: HeaderName = HeaderName::from_static("impersonate-group");
const EXTRA: &str = "impersonate-extra-";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

/// A user with the headers that the apiserver will read as exactly that user. Nothing is forwarded without one.
#[derive(Debug)]
pub struct Identity {
    user: User,
    headers: HeaderMap,
    guard: Option<Guard>,
}

impl User {
    /// Whom a caller asks to act as, read as the apiserver's impersonation filter reads it.
    pub fn requested(headers: &HeaderMap) -> Result<Option<Self>, String> {
        let all = |name: &HeaderName| -> Result<Vec<String>, String> {
            let values = headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()).map(str::to_owned));
            values.collect::<Result<_, _>>().map_err(|_| "an Impersonate header is not UTF-8".to_owned())
        };
        // The apiserver takes the first of several. A proxy on the way may have meant the last, so a repeated header is
        // refused.
        let one = |name: &HeaderName| match all(name)?.as_slice() {
            [] => Ok(String::new()),
            [value] => Ok(value.clone()),
            _ => Err(format!("the header {name} is given more than once")),
        };
        let mut user = Self { username: one(&USER)?, uid: one(&UID)?, groups: all(&GROUP)?, extra: BTreeMap::new() };
        for name in headers.keys() {
            if let Some(key) = name.as_str().strip_prefix(EXTRA) {
                user.extra.entry(decode_key(key)?).or_default().extend(all(name)?);
            }
        }
        if user == Self::default() {
            return Ok(None);
        }
        if user.username.is_empty() {
            return Err("a group, uid or extra can be impersonated only with a user: add --as".to_owned());
        }
        Ok(Some(user))
    }

    /// `JTI=<the token's id>`, as the apiserver's audit log has it.
    pub fn credential_id(&self) -> &str {
        self.extra.get(CREDENTIAL_ID).and_then(|values| values.first()).map_or("", String::as_str)
    }
}

impl Identity {
    pub fn new(user: User) -> Result<Self, String> {
        // The apiserver ignores an empty name, and would serve the request as the gate itself.
        if user.username.is_empty() {
            return Err("the user name is empty".to_owned());
        }
        let mut headers = HeaderMap::new();
        let mut add = |name: &HeaderName, text: &str| {
            headers.try_append(name, value(text)?).map_err(|_| "the user has too many attributes".to_owned())
        };
        add(&USER, &user.username)?;
        if !user.uid.is_empty() {
            add(&UID, &user.uid)?;
        }
        for group in &user.groups {
            add(&GROUP, group)?;
        }
        for (key, values) in &user.extra {
            let name = HeaderName::try_from(format!("{EXTRA}{}", encode_key(key)))
                .map_err(|_| format!("the extra key {} is too long", quoted(key)))?;
            for text in values {
                add(&name, text)?;
            }
        }
        Ok(Self { user, headers, guard: None })
    }

    /// A karmada-agent on a control plane. Nothing else gives the mark, so no marked request can miss the guard.
    pub fn guarded(mut user: User, guard: Guard) -> Result<Self, String> {
        if Agent::of(&user.username, true).is_none() {
            return Err("Brevet asks the gate to guard a user that is not an agent: upgrade the gate".to_owned());
        }
        user.extra.extend(guard.mark().map(|mark| (MARK.to_owned(), vec![mark.to_owned()])));
        Ok(Self { guard: Some(guard), ..Self::new(user)? })
    }

    pub fn guard(&self) -> Option<(&Guard, Agent<'_>)> {
        Some((self.guard.as_ref()?, Agent::of(&self.user.username, true)?))
    }

    pub fn user(&self) -> &User {
        &self.user
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }
}

/// HTTP/1.1 trims a value, so `" admin"` would be checked as one name and arrive as another, and `" "` as none.
fn value(text: &str) -> Result<HeaderValue, String> {
    let survives = !text.starts_with([' ', '\t']) && !text.ends_with([' ', '\t']);
    HeaderValue::from_bytes(text.as_bytes()).ok().filter(|_| survives).ok_or_else(|| {
        format!("{} cannot be impersonated: it has a control character, or white space at one end", quoted(text))
    })
}

/// Capitals are escaped too, since the apiserver lowers the header's name before it decodes it.
fn encode_key(key: &str) -> String {
    let mut encoded = String::with_capacity(key.len() + 4);
    for byte in key.bytes() {
        match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' => encoded.push(byte.into()),
            _ => encoded.push_str(percent_encode_byte(byte)),
        }
    }
    encoded
}

/// As in the apiserver, one broken escape leaves the whole key as it was written.
fn decode_key(key: &str) -> Result<String, String> {
    let is_escape = |rest: &str| rest.get(..2).is_some_and(|pair| pair.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if !key.split('%').skip(1).all(is_escape) {
        return Ok(key.to_owned());
    }
    let decoded = percent_decode_str(key).decode_utf8();
    decoded.map(String::from).map_err(|_| format!("the extra key {} is not UTF-8", quoted(key)))
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_map, vec},
        prelude::*,
    };

    use super::*;

    fn named(username: &str) -> User {
        User { username: username.to_owned(), ..User::default() }
    }

    #[test]
    fn a_name_that_would_arrive_as_another_or_as_none_is_refused() {
        for name in ["", " ", "\t", " admin", "admin ", "a\r\nImpersonate-Group: system:masters", "a\0"] {
            assert!(Identity::new(named(name)).is_err(), "{name:?}");
        }
        assert!(Identity::new(User { groups: vec!["system:masters ".to_owned()], ..named("a") }).is_err());
        assert_eq!(Identity::new(named("Zoë 山田")).unwrap().headers()[USER].as_bytes(), "Zoë 山田".as_bytes());
    }

    #[test]
    fn extra_keys_are_decoded_as_the_apiserver_decodes_them() {
        assert_eq!(decode_key("example.com%2f%41").unwrap(), "example.com/A");
        assert_eq!(decode_key("a%2fb%zz").unwrap(), "a%2fb%zz");
        assert_eq!(decode_key("100%").unwrap(), "100%");
        assert!(decode_key("%ff").is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_headers_name_exactly_the_user(
            username in "[!-~é山]{1,8}",
            uid in "[a-z0-9]{0,3}",
            groups in vec("[!-~é]{0,6}", 0..4),
            extra in btree_map(".{0,8}", vec("[!-~é]{0,6}", 1..3), 0..3),
        ) {
            let identity = Identity::new(User { username, uid, groups, extra }).unwrap();
            prop_assert_eq!(&User::requested(identity.headers()).unwrap().unwrap(), identity.user());
        }
    }
}
