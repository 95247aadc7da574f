//! The inventory's terms: what is recorded of a token, and the periods in which records may be missing.

mod gap;
mod record;
pub mod similar;

pub use self::{
    gap::{Cause, Gap},
    record::{MOST_RECORDED_CLAIMS, TokenRecord, recorded_claims},
};

/// The size to which the namespaces that hold more must be cut, so that `excess` bytes go. The largest lose first, so
/// no tenant can push out the records of a smaller one. `sizes` must fall.
pub fn fair_size(sizes: &[i64], excess: i64) -> i64 {
    let mut above = 0;
    for (count, size) in (1..).zip(sizes) {
        above += size;
        let level = (above - excess) / count;
        if level >= sizes.get(count as usize).copied().unwrap_or(0) {
            return level;
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_largest_namespaces_are_cut_and_all_to_one_size() {
        let sizes = [100, 60, 10];
        assert_eq!([0, 30, 60, 140, 155, 999].map(|excess| fair_size(&sizes, excess)), [100, 70, 50, 10, 5, 0]);
    }
}
