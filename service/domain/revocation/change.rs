//! An entry with its names hashed: what the index keeps, and what a follower is sent.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Effect, Entry, SHAPES, Selector};

/// Stands for a selector, in 16 bytes however long its names are. A collision could only refuse a good token.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 16]);

/// A kind of selector, with or without a cluster. A token matches at most one selector of each shape.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct Shape(u8);

/// A follower that met a key which it does not know could accept a revoked token, so it reads no further.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    pub position: i64,
    pub shape: Shape,
    pub digest: Digest,
    pub step: Step,
    /// When the last token that it can kill has expired. `None` while it must be kept.
    pub expires: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    Kill,
    /// Kills too.
    Block,
    /// Ends the block at this position.
    Lift(i64),
}

impl Change {
    pub fn of(entry: &Entry) -> Self {
        let step = match entry.effect {
            Effect::Kill | Effect::Takeover | Effect::Block { lifted_by: Some(_) } => Step::Kill,
            Effect::Block { lifted_by: None } => Step::Block,
            Effect::Lift(block) => Step::Lift(block),
        };
        let (shape, digest) = (Shape(entry.selector.shape() as u8), entry.selector.as_deref().digest());
        Self { position: entry.position, shape, digest, step, expires: entry.expires }
    }
}

impl Selector<&str> {
    /// The start of the SHA-256 of its kind and its names, each after its length. It is part of the feed's format.
    pub fn digest(self) -> Digest {
        let scope = match self {
            Self::Subject { trust: scope, .. } | Self::Target { namespace: scope, .. } => Some(scope),
            _ => None,
        };
        let mut text = Vec::with_capacity(128);
        for part in [Some(self.kind()), scope, Some(self.name()), self.narrowed_to()].into_iter().flatten() {
            text.extend((part.len() as u32).to_be_bytes());
            text.extend(part.as_bytes());
        }
        let mut start = [0; 16];
        start.copy_from_slice(&digest(&SHA256, &text).as_ref()[..16]);
        Digest(start)
    }
}

impl Shape {
    pub(super) fn number(self) -> usize {
        self.0.into()
    }
}

impl TryFrom<u8> for Shape {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        if usize::from(number) < SHAPES { Ok(Self(number)) } else { Err("an unknown kind of revocation") }
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(self.0))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(String::deserialize(deserializer)?, &mut bytes).map_err(de::Error::custom)?;
        Ok(Self(bytes))
    }
}
