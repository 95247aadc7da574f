//! A request to an apiserver, as its authorizers see it.

use std::fmt;

use crate::domain::text::quoted;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request<'a> {
    Resource(Resource<'a>),
    Path { verb: &'a str, path: &'a str },
}

/// An empty field is absent. `*` comes only from someone who asks "may I do all of these?".
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resource<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    /// Empty for the whole cluster. A request for a Namespace object has that object's name here too.
    pub namespace: &'a str,
    /// Empty in a `create`. A `list` or `watch` has one if its field selector names one object.
    pub name: &'a str,
}

impl Request<'_> {
    /// Matches by prefix, to include the verbs of constrained impersonation, such as `impersonate-on:user-info:get`.
    pub(super) fn impersonates(&self) -> bool {
        matches!(self, Self::Resource(asked) if asked.verb.starts_with("impersonate"))
    }
}

impl Resource<'_> {
    /// Whether it is, or by a wildcard includes, this resource or a subresource of it.
    pub(super) fn touches(&self, group: &str, resource: &str) -> bool {
        [group, "*"].contains(&self.group) && [resource, "*"].contains(&self.resource)
    }
}

impl fmt::Display for Request<'_> {
    /// The caller chose every part, so each is quoted unless it is plain.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Path { verb, path } => write!(f, "{} {}", shown(verb), shown(path)),
            Self::Resource(Resource { verb, group, resource, subresource, namespace, name }) => {
                write!(f, "{} {}", shown(verb), shown(resource))?;
                let parts = [(".", group), ("/", subresource), (" ", name), (" in ", namespace)];
                let mut given = parts.into_iter().filter(|(_, part)| !part.is_empty());
                given.try_for_each(|(before, part)| write!(f, "{before}{}", shown(part)))
            }
        }
    }
}

fn shown(text: &str) -> String {
    let is_plain = (1..=100).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'/' | b':' | b'*'));
    if is_plain { text.to_owned() } else { quoted(text) }
}
