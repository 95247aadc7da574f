//! The fleet under drill, and the ways to break it.

use std::{collections::HashSet, path::PathBuf, process::Command, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{MAX_STALENESS, REPLICAS, traffic::Traffic};
use crate::harness::{self, Brevet, Idp, Link, Postgres, Process, Redis, Relay, Setup, free_port, until};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillReplica,
    CrashPostgres,
    FreezeConnections,
    CutConnections,
    FreezeFeed,
    CutFeed,
    FailOver,
    StopRedis,
    StopIdp,
    RotateKeys,
    RevokeKey,
}

impl Fault {
    pub const ALL: [Self; 11] = [
        Self::KillReplica,
        Self::CrashPostgres,
        Self::FreezeConnections,
        Self::CutConnections,
        Self::FreezeFeed,
        Self::CutFeed,
        Self::FailOver,
        Self::StopRedis,
        Self::StopIdp,
        Self::RotateKeys,
        Self::RevokeKey,
    ];
}

pub struct Fleet {
    pub replicas: Vec<Brevet>,
    /// Each follows the replica of its number, through the relay of that number.
    pub followers: Vec<Brevet>,
    feeds: Vec<Relay>,
    pub idp: Arc<Idp>,
    /// Each replica's way to the primary, and the other host in its URL, where nothing listens until a failover.
    relays: Vec<Relay>,
    spare_ports: Vec<u16>,
    postgres: Postgres,
    bouncer: Option<Process>,
    redis: Redis,
    binary: Option<PathBuf>,
}

impl Fleet {
    pub async fn start(binary: Option<PathBuf>, has_bouncer: bool) -> Self {
        let (idp, postgres, redis) = tokio::join!(Idp::start(), Postgres::start(), Redis::start());
        let base = Setup::new(&idp)
            .without_tls()
            .set("redis", redis.url())
            .set("maxStaleness", format!("{}s", MAX_STALENESS.as_secs()));
        let base = base.set("keys", serde_json::json!({"rotateEvery": "15s"}));
        let bouncer = if has_bouncer { Some(postgres.bouncer().await) } else { None };
        let (bouncer, port) = bouncer.map_or((None, postgres.port), |(process, port)| (Some(process), port));
        let (replicas, followers, feeds, relays, spare_ports) = Default::default();
        let idp = Arc::new(idp);
        let mut fleet = Self { replicas, followers, feeds, idp, relays, spare_ports, postgres, bouncer, redis, binary };
        let base = if fleet.binary.is_none() { base.with_followers() } else { base };
        for _ in 0..REPLICAS {
            let (relay, spare) = (Relay::start(port).await, free_port());
            let url = match fleet.can_suffer(Fault::FailOver) {
                true => Postgres::url_at(relay.port).replace("/postgres", &format!(",127.0.0.1:{spare}/postgres")),
                false => Postgres::url_at(relay.port),
            };
            let setup = base.replica().set("database", url);
            let process = fleet.spawn(&setup);
            let replica = setup.attach(process);
            if fleet.binary.is_none() {
                let feed = Relay::start(replica.port()).await;
                fleet.followers.push(replica.spawn_follower("karmada", feed.port, &[]));
                fleet.feeds.push(feed);
            }
            fleet.replicas.push(replica);
            fleet.relays.push(relay);
            fleet.spare_ports.push(spare);
        }
        fleet.recover().await;
        fleet
    }

    pub fn can_suffer(&self, fault: Fault) -> bool {
        match fault {
            Fault::FreezeFeed | Fault::CutFeed => self.binary.is_none(),
            Fault::FailOver => self.binary.is_none() && self.bouncer.is_none(),
            _ => true,
        }
    }

    /// Breaks something for longer than `maxStaleness`, mends it, and waits for the replicas to recover by themselves.
    pub async fn suffer(&mut self, fault: Fault, replica: usize, traffic: &Traffic) {
        let outage = MAX_STALENESS + Duration::from_millis(700);
        let standby = if matches!(fault, Fault::FailOver) { Some(self.synchronous_standby().await) } else { None };
        let troubled: Vec<usize> = match fault {
            Fault::CrashPostgres | Fault::FailOver => (0..2 * REPLICAS).collect(),
            Fault::KillReplica | Fault::FreezeConnections | Fault::CutConnections => vec![replica, REPLICAS + replica],
            Fault::FreezeFeed | Fault::CutFeed => vec![REPLICAS + replica],
            _ => Vec::new(),
        };
        traffic.trouble_begins(&troubled);
        match fault {
            Fault::KillReplica => {
                self.replicas[replica].process.kill();
                sleep(Duration::from_millis(500)).await;
                self.replicas[replica].process = self.spawn(&self.replicas[replica].setup);
            }
            Fault::CrashPostgres => {
                self.postgres.crash();
                sleep(outage).await;
                self.postgres.restart().await;
            }
            Fault::FreezeConnections | Fault::CutConnections => {
                self.relays[replica].set(if matches!(fault, Fault::CutConnections) { Link::Cut } else { Link::Frozen });
                sleep(outage).await;
                self.relays[replica].set(Link::Up);
            }
            Fault::FreezeFeed | Fault::CutFeed => {
                self.feeds[replica].set(if matches!(fault, Fault::CutFeed) { Link::Cut } else { Link::Frozen });
                sleep(outage).await;
                self.feeds[replica].set(Link::Up);
            }
            Fault::FailOver => self.fail_over_to(standby.unwrap(), outage).await,
            Fault::StopRedis => {
                self.redis.process.kill();
                sleep(outage).await;
                self.redis.restart().await;
            }
            Fault::StopIdp => {
                self.idp.set_down(true);
                traffic.provoke_refetch().await;
                sleep(outage).await;
                self.idp.set_down(false);
            }
            Fault::RotateKeys => traffic.rotate_twice(replica).await,
            Fault::RevokeKey => traffic.revoke_key(replica).await,
        }
        self.recover().await;
        traffic.await_service().await;
        traffic.trouble_ends();
    }

    pub async fn stored_revocations(&self) -> HashSet<i64> {
        self.postgres.sql("SELECT id FROM revocations").await.lines().map(|id| id.parse().unwrap()).collect()
    }

    pub async fn stored_tokens(&self) -> HashSet<String> {
        self.postgres.sql("SELECT id FROM token_inventory").await.lines().map(str::to_owned).collect()
    }

    /// With one that lags, a failover loses what was acknowledged, whatever Brevet does.
    async fn synchronous_standby(&self) -> Postgres {
        let standby = self.postgres.standby().await;
        self.postgres.configure("synchronous_standby_names", "*").await;
        let state = "SELECT sync_state FROM pg_stat_replication WHERE state = 'streaming'";
        until("the standby", async || self.postgres.sql(state).await == "sync").await;
        standby
    }

    /// The replicas find the standby at their other host before it is promoted, and the old primary never comes back.
    async fn fail_over_to(&mut self, standby: Postgres, outage: Duration) {
        self.postgres.crash();
        for (relay, spare) in self.relays.iter_mut().zip(&mut self.spare_ports) {
            *spare = std::mem::replace(relay, Relay::start_on(*spare, standby.port).await).port;
        }
        sleep(outage).await;
        assert_eq!(standby.sql("SELECT pg_promote(true, 120)").await, "t");
        self.postgres = standby;
    }

    async fn recover(&mut self) {
        for replica in self.replicas.iter_mut().chain(&mut self.followers) {
            replica.wait_ready().await;
        }
    }

    fn spawn(&self, setup: &Setup) -> Process {
        let mut command = self.binary.as_ref().map_or_else(harness::brevet, Command::new);
        Process::spawn(command.env_clear().args(["serve", "--config", &setup.save()]))
    }
}
