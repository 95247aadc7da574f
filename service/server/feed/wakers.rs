//! Waking the feeds that a change concerns.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use crate::server::Server;

/// Telling every follower costs a write for each, and a tenant can cause that. So after it comes a pause this long for
/// each open feed, in which more changes collect.
const PAUSE_PER_FEED: Duration = Duration::from_micros(40);

/// One for each cluster that has had a feed open since all were last woken.
#[derive(Default)]
pub struct Wakers(Mutex<HashMap<String, watch::Sender<()>>>);

impl Wakers {
    pub fn subscribe(&self, cluster: &str) -> watch::Receiver<()> {
        self.0.lock().entry(cluster.to_owned()).or_default().subscribe()
    }

    /// `None` is every cluster.
    pub fn wake(&self, clusters: Option<&[String]>) {
        let mut all = self.0.lock();
        match clusters {
            Some(clusters) => clusters.iter().filter_map(|name| all.get(name)).for_each(|waker| waker.send_replace(())),
            None => all.retain(|_, waker| waker.send(()).is_ok()),
        }
    }
}

impl Server {
    pub(super) async fn wake_feeds(&self) {
        let (mut position, mut versions) = (i64::MAX, None);
        loop {
            let news = self.mirror.read_journal(|log| {
                let clusters = log.journal.clusters_concerned(position);
                position = log.journal.position();
                (log.generation, clusters.map(|names| Vec::from_iter(names.into_iter().map(str::to_owned))))
            });
            let (generation, clusters) = news.unzip();
            let now = Some((generation, self.keys.ring().version));
            match clusters.flatten().filter(|_| versions == now) {
                Some(clusters) if clusters.is_empty() => self.mirror.next_poll().await,
                Some(clusters) => {
                    self.feeds.wakers.wake(Some(&clusters));
                    tokio::task::yield_now().await;
                }
                None if generation.is_none() && versions == now => self.mirror.next_poll().await,
                None => {
                    versions = now;
                    self.feeds.wake_all();
                    sleep(PAUSE_PER_FEED * self.feeds.count() as u32).await;
                }
            }
        }
    }
}
