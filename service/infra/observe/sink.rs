//! A bounded buffer in front of an output stream, so that a stalled reader never blocks a request.

use std::{
    hash::{BuildHasher, Hash},
    io::{ErrorKind, Write},
    sync::Arc,
    thread,
    time::Duration,
};

use foldhash::{HashMap, quality::RandomState};
use parking_lot::{Condvar, Mutex};

/// How long the writer rests after a write, so that under load one system call carries many lines.
const GATHER: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(100);

/// Lines leave in the order in which they came. Until then each counts against one room of the buffer, and no room
/// can take another's bytes.
///
/// Within a room, a caller may add a line only while it holds fewer bytes than are free. So one caller gets half of the
/// room at most, and the next half of the rest.
pub struct Sink {
    room_size: fn(Room) -> usize,
    state: Mutex<State>,
    changed: Condvar,
    hasher: RandomState,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Room {
    /// What must not happen unrecorded.
    Grants,
    Refusals,
    /// What only administrators and Brevet itself can cause.
    Changes,
    Other,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    waiting_usage: Usage,
    /// The bytes that the writer has taken and the reader has not.
    writing: usize,
    writing_usage: Usage,
    /// Lines dropped since the last notice.
    unreported: u64,
    lost: u64,
}

/// Whose bytes a batch holds.
#[derive(Default)]
struct Usage {
    by_room: [usize; 4],
    by_caller: HashMap<u64, usize>,
}

impl Sink {
    /// `notice` makes the line that tells the reader, once it is back, how many lines it missed.
    pub fn start(
        out: impl Write + Send + 'static,
        room_size: fn(Room) -> usize,
        notice: fn(u64) -> Vec<u8>,
    ) -> Arc<Self> {
        let (state, changed, hasher) = Default::default();
        let sink = Arc::new(Self { room_size, state, changed, hasher });
        let writer = Arc::clone(&sink);
        thread::spawn(move || writer.write_forever(out, notice));
        sink
    }

    /// Queues the line if the caller has room, and says whether it did.
    pub fn offer(&self, room: Room, caller: impl Hash, line: &[u8]) -> bool {
        let caller = self.hasher.hash_one((room, caller));
        let mut state = self.state.lock();
        if !state.has_room(room, caller, (self.room_size)(room)) {
            return false;
        }
        state.waiting.extend_from_slice(line);
        state.waiting_usage.by_room[room as usize] += line.len();
        *state.waiting_usage.by_caller.entry(caller).or_default() += line.len();
        self.changed.notify_all();
        true
    }

    /// Like [`Self::offer`], and counts a line that does not fit as lost.
    pub fn push(&self, room: Room, caller: impl Hash, line: &[u8]) {
        if !self.offer(room, caller, line) {
            let mut state = self.state.lock();
            state.unreported += 1;
            state.lost += 1;
        }
    }

    pub fn has_room(&self, room: Room, caller: impl Hash) -> bool {
        self.state.lock().has_room(room, self.hasher.hash_one((room, caller)), (self.room_size)(room))
    }

    /// Whether the room is so full that a caller may be out of space.
    pub fn is_half_full(&self, room: Room) -> bool {
        self.state.lock().used(room) >= (self.room_size)(room) / 2
    }

    pub fn lost(&self) -> u64 {
        self.state.lock().lost
    }

    /// Waits for the reader to take everything. Returns the bytes that it did not take in time.
    pub fn flush(&self, limit: Duration) -> usize {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.waiting.len() + state.writing > 0, limit);
        state.waiting.len() + state.writing
    }

    fn write_forever(&self, mut out: impl Write, notice: fn(u64) -> Vec<u8>) {
        let mut batch = Vec::new();
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| state.waiting.is_empty() && state.unreported == 0);
            std::mem::swap(&mut batch, &mut state.waiting);
            if state.unreported > 0 {
                batch.extend(notice(std::mem::take(&mut state.unreported)));
            }
            (state.writing, state.writing_usage) = (batch.len(), std::mem::take(&mut state.waiting_usage));
            drop(state);

            write_with_retries(&mut out, &batch);
            batch.clear();
            batch.shrink_to(256 << 10);
            let mut state = self.state.lock();
            (state.writing, state.writing_usage) = (0, Usage::default());
            drop(state);
            self.changed.notify_all();
            thread::sleep(GATHER);
        }
    }
}

impl State {
    fn used(&self, room: Room) -> usize {
        self.waiting_usage.by_room[room as usize] + self.writing_usage.by_room[room as usize]
    }

    fn has_room(&self, room: Room, caller: u64, size: usize) -> bool {
        let held = |usage: &Usage| usage.by_caller.get(&caller).copied().unwrap_or(0);
        held(&self.waiting_usage) + held(&self.writing_usage) < size.saturating_sub(self.used(room))
    }
}

/// A full disk or a closed pipe counts as a stall: the bytes stay, and the buffer behind them fills.
fn write_with_retries(out: &mut impl Write, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match out.write(bytes) {
            Ok(written) if written > 0 => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => thread::sleep(RETRY),
        }
    }
    while out.flush().is_err() {
        thread::sleep(RETRY);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_stalled_reader_is_told_exactly_how_many_lines_it_missed() {
        let (reader, writer) = std::io::pipe().unwrap();
        let sink = Sink::start(writer, |_| 200_000, |count| format!("lost {count}\n").into_bytes());
        let line = format!("{}\n", "x".repeat(999));
        for _ in 0..1000 {
            sink.push(Room::Other, "flood", line.as_bytes());
        }

        let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
        let (mut kept, mut lost) = (0, 0);
        while kept + lost < 1000 {
            match lines.next().unwrap().strip_prefix("lost ") {
                Some(count) => lost += count.parse::<u64>().unwrap(),
                None => kept += 1,
            }
        }
        assert!(lost > 0);
        assert_eq!((kept + lost, sink.lost()), (1000, lost));
    }

    #[test]
    fn a_caller_fills_only_half_of_a_room_and_many_fill_no_other_room() {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let sink = Sink::start(writer, |_| 100_000, |_| Vec::new());
        let fill = |room, caller: u32| (0..1000).filter(|_| sink.offer(room, caller, &[b'x'; 1000])).count();
        assert_eq!([1, 2].map(|caller| fill(Room::Other, caller)), [50, 25]);
        assert_eq!((3..100).map(|caller| fill(Room::Other, caller)).sum::<usize>(), 25);
        assert!(sink.is_half_full(Room::Other) && !sink.is_half_full(Room::Changes));
        assert_eq!(fill(Room::Changes, 1), 50);
    }
}
