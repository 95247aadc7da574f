//! Patterns in which `*` stands for any run of characters, and nothing else is special.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(Box<str>);

impl Glob {
    pub fn new(pattern: &str) -> Self {
        Self(pattern.into())
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some((first, rest)) = self.0.split_once('*') else { return *self.0 == *text };
        let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
        let Some(between) = text.strip_prefix(first).and_then(|text| text.strip_suffix(last)) else { return false };
        let pieces = middle.split('*').filter(|piece| !piece.is_empty());
        pieces.into_iter().try_fold(between, |left, piece| left.split_once(piece).map(|(_, after)| after)).is_some()
    }

    /// The one text that it matches, if it has no wildcard.
    pub fn literal(&self) -> Option<&str> {
        (!self.0.contains('*')).then_some(&self.0)
    }

    /// What every text that it matches starts with.
    pub fn prefix(&self) -> &str {
        self.0.split('*').next().unwrap_or_default()
    }

    /// Whether some text matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let suffix = |glob: &Self| glob.0.rsplit('*').next().unwrap_or_default().to_owned();
        match (self.literal(), other.literal()) {
            (Some(text), _) => other.matches(text),
            (_, Some(text)) => self.matches(text),
            // With a wildcard in each, a long enough text can contain the middle parts of both, so only the prefixes
            // and suffixes can conflict.
            _ => {
                (self.prefix().starts_with(other.prefix()) || other.prefix().starts_with(self.prefix()))
                    && (suffix(self).ends_with(&suffix(other)) || suffix(other).ends_with(&suffix(self)))
            }
        }
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
