//! The patterns of `matches`: compiled once, with what a search can cost at worst.

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind, Look};

use crate::domain::text::quoted;

#[derive(Debug)]
pub struct CompiledRegex {
    pub regex: Regex,
    pub cost_per_byte: usize,
}

impl CompiledRegex {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let regex = RegexBuilder::new(pattern).size_limit(1 << 20).build().ok();
        let (regex, syntax) = regex
            .zip(regex_syntax::parse(pattern).ok())
            .ok_or_else(|| format!("{} is not a valid regular expression", quoted(pattern)))?;
        let mut is_anchored = syntax.properties().look_set_prefix().contains(Look::Start);
        Ok(Self { regex, cost_per_byte: 1 + partial_matches(&syntax, &mut is_anchored) / 2 })
    }
}

/// About how many partial matches a search may have to follow at once. It does that much work for each byte.
///
/// `is_anchored` holds while the part can begin at only one place in the text. There `[ab]{50}` is one partial match,
/// and after `.*` it is fifty.
fn partial_matches(part: &Hir, is_anchored: &mut bool) -> usize {
    match part.kind() {
        HirKind::Empty | HirKind::Look(_) => 0,
        HirKind::Literal(_) | HirKind::Class(_) => 1,
        HirKind::Capture(group) => partial_matches(&group.sub, is_anchored),
        HirKind::Concat(parts) => parts.iter().map(|part| partial_matches(part, is_anchored)).sum(),
        HirKind::Alternation(choices) => {
            let was_anchored = std::mem::take(is_anchored);
            let each = choices.iter().map(|choice| partial_matches(choice, &mut { was_anchored }));
            // A list of plain words is searched as one.
            if part.properties().is_alternation_literal() { 1 } else { each.sum() }
        }
        HirKind::Repetition(repeat) => {
            let is_single = *is_anchored && matches!(repeat.sub.kind(), HirKind::Literal(_) | HirKind::Class(_));
            *is_anchored = is_single && repeat.max == Some(repeat.min);
            let copies = if is_single { 1 } else { repeat.max.unwrap_or(repeat.min).max(1) as usize };
            copies.saturating_mul(partial_matches(&repeat.sub, &mut false))
        }
    }
}
