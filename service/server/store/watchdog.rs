//! Telling a server that hangs from a connection that was lost.
//!
//! Both are silent. Replacing a connection that hangs would pile up backends until nobody can connect, and waiting on
//! a lost one would never end. So the watchdog asks the server, on one connection of its own.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use super::{Result, connect::Connector, sql::Session};

const ASK_EVERY: Duration = Duration::from_secs(1);
const SHORTEST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(16);

pub struct Watchdog {
    connector: Arc<Connector>,
    /// How long the next question may take. The lock keeps the watchdog to one connection.
    time_limit: Mutex<Duration>,
}

impl Watchdog {
    pub fn new(connector: &Arc<Connector>) -> Self {
        Self { connector: Arc::clone(connector), time_limit: Mutex::new(SHORTEST_WAIT) }
    }

    /// Waits until `pending` ends, or until the server says that it has no backend with this tag. A connection that
    /// was never opened has no tag, and counts as lost once the server accepts another.
    pub async fn outwait(&self, pending: impl Future, tag: Option<&str>) {
        let is_gone = async {
            if self.connector.postgres().is_none() {
                return std::future::pending().await;
            }
            loop {
                sleep(ASK_EVERY).await;
                let mut time_limit = self.time_limit.lock().await;
                let answer = timeout(*time_limit, self.count_backends(tag)).await;
                // If logging in is what hangs, each question may leave a backend behind, so they get rarer.
                *time_limit = if answer.is_ok() { SHORTEST_WAIT } else { LONGEST_WAIT.min(*time_limit * 2) };
                if let Ok(Ok(0)) = answer {
                    return;
                }
            }
        };
        tokio::select! {
            _ = pending => {}
            () = is_gone => {}
        }
    }

    /// Tells the backends with this tag to end, and counts those that are still there.
    async fn count_backends(&self, tag: Option<&str>) -> Result<i64> {
        let mut session = Session::new(self.connector.connect().await?);
        session.limit_statements(SHORTEST_WAIT);
        let mut count = 0;
        if let Some(tag) = tag {
            let tagged = format!("FROM pg_stat_activity WHERE usename = session_user AND starts_with(query, '{tag}')");
            // Ending a commit that waits for a synchronous standby would show replicas what a failover could lose.
            let end = format!("SELECT pg_terminate_backend(pid) {tagged} AND wait_event IS DISTINCT FROM 'SyncRep'");
            // A role that may not end its backends cannot wait for the idle ones: they stay until TCP gives up.
            let states = if session.script(end).await.is_ok() { "" } else { "AND state = 'active'" };
            count = session.row(format!("SELECT count(*) {tagged} {states}")).await?.get(0)?;
        }
        session.close().await;
        Ok(count)
    }
}
