//! A queue for the database in which tenants take turns.
//!
//! A tenant may have many subjects, and a subject such as the projector may act for many tenants. So a request waits in
//! three lines, one after the other: that of its subject in its namespace, that of its namespace, and that of its
//! subject. Each line lets only a few requests through at a time, in order of arrival. A newcomer therefore waits for a
//! few requests of each busy caller, and never for a whole backlog.

use std::{
    collections::hash_map::Entry,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::infra::shares::{Place, Shares};

/// A subject that holds half of the places may still have this many requests in each namespace.
const FEW: usize = 4;

/// Whose request it is.
#[derive(Clone, Copy)]
pub struct Tenant<'a> {
    pub trust: &'a str,
    pub subject: &'a str,
    /// One that policy gave this subject. A namespace that it has merely named must not be charged.
    pub namespace: &'a str,
}

pub struct FairQueue {
    places: usize,
    width: usize,
    by_namespace: Shares,
    lines: Mutex<foldhash::HashMap<u64, Line>>,
    hasher: RandomState,
}

struct Line {
    length: usize,
    turns: Arc<Semaphore>,
}

/// A place in the queue, with whatever turns it has got. Dropping it gives all of them up.
pub struct Ticket<'q> {
    queue: &'q FairQueue,
    lines: [(u64, Arc<Semaphore>); 3],
    turns: Vec<OwnedSemaphorePermit>,
    _place: Place,
}

impl FairQueue {
    /// `places` requests may wait in all, and `width` of one namespace or one subject may run at once.
    pub fn new(places: usize, width: usize) -> Self {
        Self { places, width, by_namespace: Shares::default(), lines: Mutex::default(), hasher: RandomState::new() }
    }

    /// `None` if the subject or the namespace holds its share of the places already.
    pub fn join(&self, Tenant { trust, subject, namespace }: Tenant<'_>) -> Option<Ticket<'_>> {
        let (subject, namespace) = (Some((trust, subject)), Some(namespace));
        let keys = [(subject, namespace), (None, namespace), (subject, None)].map(|name| self.hasher.hash_one(name));
        let mut lines = self.lines.lock();
        let [in_namespace, _, anywhere] = keys.map(|key| lines.get(&key).map_or(0, |line| line.length));
        let most_anywhere = if in_namespace < FEW { self.places * 3 / 4 } else { self.places / 2 };
        if in_namespace >= self.places / 3 || anywhere >= most_anywhere {
            return None;
        }
        let place = self.by_namespace.take(namespace, self.places)?;
        let lines = keys.map(|key| {
            let line = lines.entry(key).or_insert_with(|| Line { length: 0, turns: Semaphore::new(self.width).into() });
            line.length += 1;
            (key, Arc::clone(&line.turns))
        });
        Some(Ticket { queue: self, lines, turns: Vec::new(), _place: place })
    }
}

impl Ticket<'_> {
    /// Waits until the request is at the head of its namespace. It does not yet hold up its subject in any other.
    pub async fn wait_in_namespace(&mut self) {
        self.pass_lines(2).await;
    }

    /// Waits until the request may run.
    pub async fn wait(&mut self) {
        self.pass_lines(3).await;
    }

    async fn pass_lines(&mut self, count: usize) {
        for (_, turns) in self.lines.iter().take(count).skip(self.turns.len()) {
            // Acquiring fails only on a closed semaphore, and these are never closed.
            self.turns.extend(Arc::clone(turns).acquire_owned().await.ok());
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut lines = self.queue.lines.lock();
        for (key, _) in &self.lines {
            if let Entry::Occupied(mut line) = lines.entry(*key) {
                line.get_mut().length -= 1;
                if line.get().length == 0 {
                    line.remove();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    /// Queues 1,000 requests of a flood and then one more. Returns how many of the flood ran before that one.
    async fn served_before(last: [&str; 2], flood: impl Fn(usize) -> [String; 2]) -> usize {
        let (queue, order) = (FairQueue::new(96, 1), &Mutex::new(Vec::new()));
        let join = |[subject, namespace]: [&str; 2]| queue.join(Tenant { trust: "corp", subject, namespace });
        let flood = (0..1000).map(flood).filter_map(|[subject, namespace]| join([&subject, &namespace]));
        let mut tickets: Vec<_> = flood.map(|ticket| (false, ticket)).collect();
        tickets.push((true, join(last).expect("the flood took every place")));
        join_all(tickets.into_iter().map(async |(is_last, mut ticket)| {
            ticket.wait().await;
            order.lock().push(is_last);
            tokio::task::yield_now().await;
        }))
        .await;
        assert!(queue.lines.lock().is_empty());
        order.lock().iter().position(|is_last| *is_last).unwrap()
    }

    #[tokio::test]
    async fn no_shape_of_flood_keeps_a_newcomer_out_or_waiting() {
        let one = |_| ["ci".to_owned(), "a".to_owned()];
        assert!(served_before(["other", "a"], one).await <= 2);
        assert!(served_before(["ci", "b"], one).await <= 2);
        assert!(served_before(["other", "b"], |n| [format!("ci-{n}"), "a".to_owned()]).await <= 2);
        assert!(served_before(["other", "b"], |n| ["ci".to_owned(), format!("a-{n}")]).await <= 2);
    }
}
