//! Hearing of other replicas' commits at once. It only saves time: polling finds whatever this misses.

use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::time::{sleep, timeout};

use super::{
    DB_TIMEOUT, Result, Store, StoreError,
    sql::{CHANNEL, new_tag},
};
use crate::infra::postgres::Dialer;

impl Store {
    /// Calls `heard` after each commit to the log or the keys, for ever. With SQLite it returns at once.
    pub async fn listen(&self, heard: impl Fn()) {
        let Some(dialer) = self.connector.postgres() else { return };
        loop {
            if let Err(error) = self.listen_until_lost(dialer, &heard).await {
                tracing::debug!("not listening for changes: {error}");
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn listen_until_lost(&self, dialer: &Dialer, heard: &impl Fn()) -> Result<()> {
        let mut connecting = Box::pin(dialer.connect(|options| async move {
            PgListener::connect_with(&PgPoolOptions::new().max_connections(1).connect_lazy_with(options)).await
        }));
        let Ok(connected) = timeout(DB_TIMEOUT, &mut connecting).await else {
            self.watchdog.outwait(connecting, None).await;
            return Err(StoreError::Timeout);
        };
        let mut listener = connected?;
        listener.eager_reconnect(false);
        let tag = new_tag();
        let mut statement = format!("{tag} LISTEN {CHANNEL}");
        loop {
            // A connection that died in silence looks just like a quiet one, so a quiet one is asked something.
            let mut is_answered = false;
            let ask = async {
                let rows = sqlx::raw_sql(sqlx::AssertSqlSafe(statement)).fetch_all(&mut listener).await;
                is_answered = rows.is_ok_and(|rows| rows.is_empty());
            };
            self.watchdog.outwait(ask, Some(&tag)).await;
            if !is_answered {
                return Err(StoreError::Timeout);
            }
            heard();
            while let Ok(notification) = timeout(DB_TIMEOUT, listener.try_recv()).await {
                // `None` is a lost connection, which `recv` would hide.
                notification?.ok_or(StoreError::Timeout)?;
                heard();
            }
            // A row says that the commits now happen on another server.
            statement = format!("{tag} SELECT 1 WHERE {}", dialer.is_fenced());
        }
    }
}
