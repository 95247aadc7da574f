//! Hearing of other replicas' commits at once. It only saves time: polling finds whatever this misses.

use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::time::{sleep, timeout};

use super::{
    PATIENCE, Result, Store, StoreError,
    sql::{CHANNEL, postgres_options},
};
use crate::config::Database;

impl Store {
    /// Calls `heard` after each commit to the log or the keys, for ever. With SQLite it returns at once.
    pub async fn listen(&self, heard: impl Fn()) {
        let Database::Postgres(url) = &self.database else { return };
        loop {
            if let Err(error) = listen_until_lost(&url.0, &heard).await {
                tracing::debug!("not listening for changes: {error}");
            }
            sleep(Duration::from_millis(500)).await;
        }
    }
}

async fn listen_until_lost(url: &str, heard: &impl Fn()) -> Result<()> {
    let pool =
        PgPoolOptions::new().max_connections(1).acquire_timeout(PATIENCE).connect_lazy_with(postgres_options(url)?);
    let mut listener = PgListener::connect_with(&pool).await?;
    listener.eager_reconnect(false);
    timeout(PATIENCE, listener.listen(CHANNEL)).await.map_err(|_| StoreError::Timeout)??;
    loop {
        heard();
        match timeout(PATIENCE, listener.try_recv()).await {
            // `None` is a lost connection, which `recv` would hide.
            Ok(notification) => _ = notification?.ok_or(StoreError::Timeout)?,
            // A connection that died in silence looks just like a quiet one.
            Err(_) => {
                _ = timeout(PATIENCE, sqlx::raw_sql("SELECT 1").execute(&mut listener))
                    .await
                    .map_err(|_| StoreError::Timeout)??
            }
        }
    }
}
