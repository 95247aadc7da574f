//! Finding where HTTP/2 frames start in a stream of bytes. Only their nine-byte heads are read, and one byte more.
//!
//! hyper shows a request only once its headers are whole, and never shows a reset. Both cost memory before that.

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const CONTINUATION: u8 = 9;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED_OR_PRIORITY: u8 = 0x28;
/// The HPACK instruction that sets the size of the header table to zero.
const NO_TABLE: u8 = 0x20;
/// What a client sends before its first frame.
const PREFACE: usize = 24;
/// h2 ends the connection at a larger one.
const LARGEST_FRAME: usize = 16 << 10;

#[derive(Default)]
pub struct Frames {
    /// The bytes until the next head.
    skip: usize,
    head: [u8; 9],
    filled: usize,
    /// Whether the current frame says that more headers follow it, and whether it follows such a frame itself.
    promises_headers: bool,
    continues_headers: bool,
    has_accepted_settings: bool,
    is_at_first_header: bool,
    has_dropped_table: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Seen {
    pub frames: usize,
    pub resets: usize,
    /// The frames that carry headers or a body, which h2 keeps until a handler takes them, and their size.
    pub kept_frames: usize,
    pub kept_bytes: usize,
}

impl Frames {
    pub fn of_client() -> Self {
        Self { skip: PREFACE, ..Self::default() }
    }

    pub fn scan(&mut self, mut bytes: &[u8]) -> Seen {
        let mut seen = Seen::default();
        loop {
            if let Some(first) = bytes.first()
                && std::mem::take(&mut self.is_at_first_header)
            {
                self.has_dropped_table |= self.has_accepted_settings && *first == NO_TABLE;
            }
            let skipped = self.skip.min(bytes.len());
            let taken = (self.head.len() - self.filled).min(bytes.len() - skipped);
            self.head[self.filled..][..taken].copy_from_slice(&bytes[skipped..][..taken]);
            (self.skip, self.filled, bytes) = (self.skip - skipped, self.filled + taken, &bytes[skipped + taken..]);
            if self.filled < self.head.len() {
                return seen;
            }
            self.start_frame(&mut seen);
        }
    }

    /// Whether a request's headers span several frames, and the last of those has not come whole.
    pub fn in_headers(&self) -> bool {
        self.promises_headers || (self.continues_headers && self.skip > 0)
    }

    /// Whether the client has emptied its table of earlier headers, after accepting settings that allow it none.
    pub fn has_dropped_table(&self) -> bool {
        self.has_dropped_table
    }

    fn start_frame(&mut self, seen: &mut Seen) {
        let [high, middle, low, kind, flags, ..] = self.head;
        (self.skip, self.filled) = (u32::from_be_bytes([0, high, middle, low]) as usize, 0);
        seen.frames += 1;
        seen.resets += usize::from(kind == RST_STREAM);
        if matches!(kind, DATA | HEADERS | CONTINUATION) {
            seen.kept_frames += 1;
            seen.kept_bytes += self.skip.min(LARGEST_FRAME);
        }
        self.promises_headers = matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS == 0;
        self.continues_headers = kind == CONTINUATION;
        self.has_accepted_settings |= kind == SETTINGS && flags & ACK != 0;
        self.is_at_first_header = kind == HEADERS && flags & PADDED_OR_PRIORITY == 0 && self.skip > 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, length: u8) -> Vec<u8> {
        // The payload is full of what would be resets, were it read as heads.
        [&[0, 0, length, kind, flags, 0, 0, 0, 1][..], &vec![RST_STREAM; length.into()]].concat()
    }

    #[test]
    fn however_the_bytes_are_cut_each_frame_counts_once_and_headers_are_open_until_their_last_byte() {
        let before = [vec![RST_STREAM; PREFACE], frame(HEADERS, END_HEADERS, 30), frame(RST_STREAM, 0, 4)].concat();
        let block = [frame(HEADERS, 0, 20), frame(CONTINUATION, 0, 0), frame(CONTINUATION, END_HEADERS, 20)].concat();
        let stream = [&before[..], &block, &frame(0, 1, 10)].concat();
        for size in 1..=stream.len() {
            let (mut frames, mut total, mut at) = (Frames::of_client(), (0, 0), 0);
            for piece in stream.chunks(size) {
                let seen = frames.scan(piece);
                (total, at) = ((total.0 + seen.frames, total.1 + seen.resets), at + piece.len());
                assert_eq!(frames.in_headers(), (before.len() + 9..before.len() + block.len()).contains(&at), "{at}");
            }
            assert_eq!(total, (6, 1));
        }
    }

    #[test]
    fn the_table_counts_as_dropped_only_by_a_header_block_that_follows_the_settings() {
        let headers = |flags: u8| vec![0, 0, 1, HEADERS, END_HEADERS | flags, 0, 0, 0, 1, NO_TABLE];
        let ack = frame(SETTINGS, ACK, 0);
        for (stream, is_dropped) in [
            ([ack.clone(), headers(0)], true),
            ([headers(0), ack.clone()], false),
            ([ack.clone(), headers(8)], false),
            ([ack, frame(HEADERS, END_HEADERS, 1)], false),
        ] {
            for size in [1, 100] {
                let mut frames = Frames::default();
                stream.concat().chunks(size).for_each(|piece| _ = frames.scan(piece));
                assert_eq!(frames.has_dropped_table(), is_dropped, "{stream:?}");
            }
        }
    }
}
