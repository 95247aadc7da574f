//! Rate limits: shared through Redis while it answers, and kept by each replica otherwise.
//!
//! Both use the generic cell rate algorithm. A bucket is one number, the time at which it is empty again; a request
//! fits if adding its share leaves that no more than one period away. The period is part of a bucket's name, or one that
//! was filled at 3/h would stay shut for an hour after a reload to 100/s.

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use aws_lc_rs::digest;
use parking_lot::Mutex;
use redis::{
    Script,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use tokio::time::timeout;

use crate::config::values::{Rate, SecretUrl};

const REDIS_TIMEOUT: Duration = Duration::from_millis(250);
/// After a failure, how long exchanges go without asking Redis, so that they do not each wait for it.
const REDIS_REST: Duration = Duration::from_secs(1);
const MOST_BUCKETS: usize = 400_000;

const SCRIPT: &str = r"
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local empty = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now) + ARGV[1]
local wait = empty - now - ARGV[2]
if wait > 0 then return wait end
redis.call('SET', KEYS[1], string.format('%.0f', empty), 'PX', math.ceil((empty - now) / 1000))
return 0";

/// A trust, a subject and a target's namespace.
pub type Bucket<'a> = [&'a str; 3];

pub struct Limiter {
    redis: Option<Redis>,
    local: Mutex<Local>,
    hasher: RandomState,
    started: Instant,
}

struct Redis {
    connection: ConnectionManager,
    script: Script,
    failed_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Local {
    empty_at: foldhash::HashMap<u64, Duration>,
    tidy_at: usize,
}

impl Limiter {
    pub fn new(redis: Option<&SecretUrl>) -> Result<Self> {
        let connect = |url: &SecretUrl| {
            let config = ConnectionManagerConfig::new()
                .set_number_of_retries(0)
                .set_connection_timeout(Some(Duration::from_secs(2)));
            let connection = redis::Client::open(url.0.as_str())
                .and_then(|client| ConnectionManager::new_lazy_with_config(client, config));
            let connection = connection.map_err(|_| anyhow!("redis: the URL cannot be used"))?;
            anyhow::Ok(Redis { connection, script: Script::new(SCRIPT), failed_at: Mutex::default() })
        };
        Ok(Self {
            redis: redis.map(connect).transpose()?,
            local: Mutex::default(),
            hasher: RandomState::new(),
            started: Instant::now(),
        })
    }

    /// Counts one exchange, or says how long to wait.
    pub async fn admit(&self, rate: Rate, bucket: Bucket<'_>) -> Result<(), Duration> {
        let shared = match &self.redis {
            Some(redis) => Box::pin(redis.wait(rate, bucket)).await,
            None => None,
        };
        let wait = shared.unwrap_or_else(|| {
            self.local.lock().wait(rate, self.hasher.hash_one((bucket, rate.period)), self.started.elapsed())
        });
        if wait.is_zero() { Ok(()) } else { Err(wait) }
    }

    /// Whether Redis answered when it was last asked; `None` without Redis.
    pub fn is_redis_up(&self) -> Option<bool> {
        self.redis.as_ref().map(|redis| redis.failed_at.lock().is_none())
    }
}

impl Redis {
    async fn wait(&self, rate: Rate, bucket: Bucket<'_>) -> Option<Duration> {
        if self.failed_at.lock().is_some_and(|failed| failed.elapsed() < REDIS_REST) {
            return None;
        }
        // Hashed, so that Redis learns no names and a long subject costs it nothing.
        let name = digest::digest(&digest::SHA256, bucket.join("\0").as_bytes());
        let period = rate.period.as_micros() as u64;
        let mut call = self.script.key(format!("brevet:rate:1:{period}:{}", hex::encode(&name.as_ref()[..16])));
        let share = (rate.period / rate.count).as_micros().max(1) as u64;
        call.arg(share).arg(period);
        let answer = match timeout(REDIS_TIMEOUT, call.invoke_async::<u64>(&mut self.connection.clone())).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(_) => Err("no answer in 250 ms".to_owned()),
        };
        let had_failed = std::mem::replace(&mut *self.failed_at.lock(), answer.is_err().then(Instant::now)).is_some();
        match (&answer, had_failed) {
            (Err(why), false) => tracing::warn!("Redis failed, so each replica keeps its own rate limits: {why}"),
            (Ok(_), true) => tracing::info!("Redis is back, and rate limits are shared again"),
            _ => {}
        }
        answer.ok().map(Duration::from_micros)
    }
}

impl Local {
    fn wait(&mut self, rate: Rate, bucket: u64, now: Duration) -> Duration {
        if self.empty_at.len() >= self.tidy_at {
            self.empty_at.retain(|_, empty_at| *empty_at > now);
            // That many subjects at once is no single one's flood, and forgetting only lets each burst again.
            if self.empty_at.len() >= MOST_BUCKETS / 2 {
                self.empty_at.clear();
            }
            self.tidy_at = (2 * self.empty_at.len()).max(1024);
        }
        let empty_at = self.empty_at.entry(bucket).or_default();
        let next = now.max(*empty_at) + rate.period / rate.count;
        let wait = next.saturating_sub(now + rate.period);
        if wait.is_zero() {
            *empty_at = next;
        }
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_burst_passes_and_then_one_for_each_share_of_the_period() {
        let (rate, mut local) = (Rate { count: 4, period: Duration::from_secs(1) }, Local::default());
        let mut wait = |bucket, millis| local.wait(rate, bucket, Duration::from_millis(millis)).as_millis();
        assert_eq!([0; 5].map(|at| wait(1, at)), [0, 0, 0, 0, 250]);
        assert_eq!([wait(2, 0), wait(1, 100), wait(1, 250), wait(1, 250)], [0, 150, 0, 250]);
    }
}
