//! Collecting a body that counts against its connection's memory.

use std::sync::Arc;

use bytes::Bytes;

use super::{Account, Hold, guarded};

const BLOCK: usize = 64 << 10;

/// A large body is kept in blocks of one size, which the allocator can give to the next connection. A single growing
/// buffer would leave each size that it outgrew with the allocator, where no budget counts it.
pub struct Buffer {
    full: Vec<Vec<u8>>,
    last: Vec<u8>,
    hold: Hold,
}

impl Buffer {
    pub fn new(account: &Arc<Account>) -> Self {
        Self { full: Vec::new(), last: Vec::new(), hold: account.hold(0) }
    }

    pub fn size(&self) -> usize {
        self.full.len() * BLOCK + self.last.len()
    }

    pub fn push(&mut self, mut piece: &[u8]) {
        while self.last.len() + piece.len() > BLOCK {
            let (fits, rest) = piece.split_at(BLOCK - self.last.len());
            self.last.extend_from_slice(fits);
            // The first block grew by doubling, and may have room that is not counted.
            self.last.shrink_to_fit();
            self.full.push(std::mem::replace(&mut self.last, Vec::with_capacity(BLOCK)));
            piece = rest;
        }
        self.last.extend_from_slice(piece);
        self.hold.set(self.full.len() * BLOCK + self.last.capacity());
    }

    /// All of it, which goes on counting until it is dropped.
    pub fn finish(mut self) -> Bytes {
        if self.full.is_empty() {
            return guarded(self.last.into(), self.hold);
        }
        self.full.push(self.last);
        guarded(self.full.concat().into(), self.hold)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Budget, *};

    #[test]
    fn pieces_of_any_size_come_out_whole_and_count_until_they_are_dropped() {
        let account = Budget::new(1 << 30, 0).open([127, 0, 0, 1].into(), 10);
        let counted = || account.state.lock().bytes;
        for length in [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK, 5 * BLOCK + 7] {
            let body: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            for piece in [1000, BLOCK, 2 * BLOCK + 1] {
                let mut buffer = Buffer::new(&account);
                body.chunks(piece).for_each(|piece| buffer.push(piece));
                assert_eq!(buffer.size(), length);
                let whole = buffer.finish();
                assert!(whole == body, "{length} bytes in pieces of {piece}");
                assert!((length..=length + BLOCK).contains(&counted()), "{length} bytes count for {}", counted());
                drop(whole);
                assert_eq!(counted(), 0);
            }
        }
    }
}
