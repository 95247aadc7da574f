//! A bounded buffer in front of an output stream, so that a stalled reader never blocks a request.

use std::{
    io::{ErrorKind, Write},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

/// How long the writer rests after a write, so that under load one system call carries many lines.
const GATHER: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(100);

pub struct Sink {
    capacity: usize,
    state: Mutex<State>,
    changed: Condvar,
}

/// How far past its capacity a line may fill the buffer.
#[derive(Clone, Copy)]
pub enum Reserve {
    /// By half.
    Common,
    /// By as much again, for the few lines that a flood of others must not push out.
    Last,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    /// The bytes that the writer has taken and the reader has not.
    writing: usize,
    /// Lines dropped since the last notice.
    unreported: u64,
    lost: u64,
}

impl Sink {
    /// `notice` makes the line that tells the reader, once it is back, how many lines it missed.
    pub fn start(out: impl Write + Send + 'static, capacity: usize, notice: fn(u64) -> Vec<u8>) -> Arc<Self> {
        let sink = Arc::new(Self { capacity, state: Mutex::default(), changed: Condvar::new() });
        let writer = Arc::clone(&sink);
        thread::spawn(move || writer.write_forever(out, notice));
        sink
    }

    /// Queues the line if the reader is keeping up, and says whether it did.
    pub fn offer(&self, line: &[u8]) -> bool {
        self.queue(line, self.capacity)
    }

    /// Queues the line, using a reserve that `offer` cannot touch; past that it counts the line as lost.
    pub fn push(&self, line: &[u8], reserve: Reserve) {
        let limit = match reserve {
            Reserve::Common => self.capacity * 3 / 2,
            Reserve::Last => self.capacity * 2,
        };
        if !self.queue(line, limit) {
            let mut state = self.state.lock();
            state.unreported += 1;
            state.lost += 1;
        }
    }

    pub fn is_stalled(&self) -> bool {
        let state = self.state.lock();
        state.waiting.len() + state.writing >= self.capacity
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

    fn queue(&self, line: &[u8], limit: usize) -> bool {
        let mut state = self.state.lock();
        if state.waiting.len() + state.writing >= limit {
            return false;
        }
        state.waiting.extend_from_slice(line);
        self.changed.notify_all();
        true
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
            state.writing = batch.len();
            drop(state);

            write_patiently(&mut out, &batch);
            batch.clear();
            batch.shrink_to(256 << 10);
            self.state.lock().writing = 0;
            self.changed.notify_all();
            thread::sleep(GATHER);
        }
    }
}

/// A full disk or a closed pipe counts as a stall: the bytes stay, and the buffer behind them fills.
fn write_patiently(out: &mut impl Write, mut bytes: &[u8]) {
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
        let sink = Sink::start(writer, 100_000, |count| format!("lost {count}\n").into_bytes());
        let line = format!("{}\n", "x".repeat(999));
        for _ in 0..1000 {
            sink.push(line.as_bytes(), Reserve::Common);
        }
        assert!(sink.is_stalled() && !sink.offer(b"refused\n"));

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
}
