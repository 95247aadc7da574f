//! When the database's clock, a replica's, or both are stepped and then put right.

use serde_json::{Value, json};

use crate::{
    harness::{Answer, Brevet, Idp, Postgres, Process, Setup, assert_contains, faketime, header_of, now, run, until},
    server::{TARGET, jti},
};

const THREE_DAYS: i64 = 3 * 86_400;

/// Makes `clock_timestamp()` in this database add the offset in a table.
const STEPPED_CLOCK: &str = "CREATE TABLE step AS SELECT 0 AS seconds;
    CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql
        AS 'SELECT pg_catalog.clock_timestamp() + make_interval(secs => seconds) FROM step';
    ALTER DATABASE postgres SET search_path = public, pg_catalog";

/// A replica with a singleUse trust, and things that must stay dead or alive.
struct Rig {
    idp: Idp,
    postgres: Option<Postgres>,
    brevet: Brevet,
    live: String,
    revoked: Vec<String>,
    used_jwt: String,
}

impl Rig {
    async fn start(has_postgres: bool) -> Self {
        let idp = Idp::start().await;
        let (mut setup, mut postgres) = (Setup::new(&idp), None);
        setup.config["trust"][0]["singleUse"] = true.into();
        if has_postgres {
            let postgres = postgres.insert(Postgres::start().await);
            postgres.sql(STEPPED_CLOCK).await;
            setup = setup.set("database", postgres.url());
        }
        setup.folder.write("step", "+0");
        let process = spawn(&setup).await;
        let mut brevet = setup.attach(process);
        brevet.wait_ready().await;

        let (admin, used_jwt) = (brevet.admin_token(&idp).await, idp.jwt(json!({"groups": ["team-b"]})));
        let by_namespace = brevet.token(&used_jwt, "team-b/deployer").await;
        let token = async || brevet.token(&idp.jwt(json!({})), TARGET).await;
        let (by_id, by_holder, live) = (token().await, token().await, token().await);
        brevet.revoke(&admin, json!({"tokenId": jti(&by_id)})).await;
        brevet.revoke_held(&by_holder).await.expect(200);
        brevet.revoke(&admin, json!({"namespace": "team-b"})).await;
        // The last entry is never swept.
        brevet.revoke(&admin, json!({"namespace": "other"})).await;
        Self { idp, postgres, brevet, live, revoked: vec![by_id, by_holder, by_namespace], used_jwt }
    }

    async fn step(&self, replica: i64, database: i64) {
        self.brevet.setup.folder.write("step", format!("{replica:+}"));
        if self.postgres.is_some() {
            self.sql(&format!("UPDATE step SET seconds = {database}")).await;
        }
    }

    async fn restart(&mut self) {
        self.brevet.process.kill();
        self.brevet.process = spawn(&self.brevet.setup).await;
    }

    async fn sql(&self, sql: &str) -> String {
        self.postgres.as_ref().unwrap().sql(sql).await
    }

    /// A JWT that no step makes too old or too young.
    fn lasting_jwt(&self) -> String {
        self.idp.jwt(json!({"iat": now() - 2 * THREE_DAYS, "exp": now() + 2 * THREE_DAYS}))
    }

    async fn assert_nothing_is_served(&self, reason: &str) {
        until(reason, async || self.brevet.get("/readyz").await.text.contains(reason)).await;
        self.brevet.get("/readyz").await.expect(503);
        for jwt in [self.lasting_jwt(), self.idp.jwt(json!({}))] {
            self.brevet.exchange(&jwt, TARGET).await.says(503, reason);
        }
        for token in self.revoked.iter().chain([&self.live]) {
            self.brevet.review("karmada", token).await.says(503, reason);
        }
        self.brevet.revoke_held(&self.live).await.says(503, "may still work");
    }

    async fn assert_healed(&mut self) {
        self.brevet.wait_ready().await;
        for token in &self.revoked {
            assert!(!self.brevet.accepts("karmada", token).await);
        }
        self.brevet.exchange(&self.used_jwt, "team-b/deployer").await.says(400, "singleUse");
        let jwt =
            |subject: &str, group: &str| self.idp.jwt(json!({"sub": subject, "groups": [group], "exp": now() + 3700}));
        let admin = self.brevet.token(&jwt("operator", "platform"), "brevet/admin").await;
        let subject = format!("s{}", fastrand::u64(..));
        let token = self.brevet.token(&jwt(&subject, "team-a"), TARGET).await;
        assert!(self.brevet.accepts("karmada", &token).await);
        let entry = self.brevet.revoke(&admin, json!({"trust": "corp", "subject": subject})).await;
        assert!(seconds(&entry["freshFrom"]).abs_diff(now()) < 120, "{entry}");
        assert!(!self.brevet.accepts("karmada", &token).await);
    }
}

/// Starts a replica whose clock is off by what the file `step` says at each moment.
async fn spawn(setup: &Setup) -> Process {
    let settings = [("FAKETIME_TIMESTAMP_FILE", setup.folder.path("step")), ("FAKETIME_NO_CACHE", "1".to_owned())];
    let process = Process::spawn(setup.command(&["serve"]).envs(faketime::environment("libfaketimeMT", settings)));
    process.logged("listening").await;
    faketime::remove_shared_memory(&process);
    process
}

fn seconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

#[tokio::test]
#[ignore = "needs Postgres and faketime: tests/run"]
async fn while_the_two_clocks_disagree_nothing_is_served_or_written_and_afterwards_nothing_is_lost() {
    let mut rig = Rig::start(true).await;
    let stored =
        "SELECT (SELECT count(*) FROM revocations), (SELECT count(*) FROM used_jwts), version FROM keys_version";
    for (replica, database) in [(0, THREE_DAYS), (0, -THREE_DAYS), (THREE_DAYS, 0), (-THREE_DAYS, 0)] {
        let (before, reason) = (rig.sql(stored).await, if database > replica { "ahead of" } else { "behind" });
        rig.step(replica, database).await;
        rig.assert_nothing_is_served(&format!("{reason} this replica's")).await;
        rig.restart().await;
        rig.assert_nothing_is_served(&format!("{reason} this replica's")).await;
        rig.brevet.process.logged("cannot sweep").await;
        if database != 0 {
            assert_contains(&run(&mut rig.brevet.setup.command(&["admin-token"])).await.failed(), reason);
        }
        assert_eq!(rig.sql(stored).await, before);

        rig.step(0, 0).await;
        rig.assert_healed().await;
        assert!(rig.brevet.accepts("karmada", &rig.live).await);
    }
}

#[tokio::test]
#[ignore = "needs Postgres and faketime: tests/run"]
async fn a_cutoff_goes_by_the_later_of_two_clocks_that_are_minutes_apart() {
    let rig = Rig::start(true).await;
    let (stolen, admin) = (rig.idp.jwt(json!({})), rig.brevet.admin_token(&rig.idp).await);
    rig.step(0, -200).await;
    rig.brevet.revoke(&admin, json!({"trust": "corp", "subject": "ci"})).await;
    rig.brevet.exchange(&stolen, TARGET).await.says(400, "its subject was revoked");
}

/// A replica that starts while both clocks are ahead cannot know it. It sweeps, and rotates the keys.
async fn a_start_while_both_clocks_are_ahead_revives_nothing(mut rig: Rig) {
    rig.step(THREE_DAYS, THREE_DAYS).await;
    rig.restart().await;
    rig.brevet.wait_ready().await;
    let admin_jwt = || rig.idp.jwt(json!({"groups": ["platform"], "exp": now() + 2 * THREE_DAYS}));
    let list = async |brevet: &Brevet, route: &str, admin: &str| {
        Answer::to(brevet.http.get(format!("{}/admin/v1/{route}", brevet.url)).bearer_auth(admin)).await.expect(200)
    };
    let admin = rig.brevet.token(&admin_jwt(), "brevet/admin").await;
    let count = async || list(&rig.brevet, "revocations", &admin).await["items"].as_array().unwrap().len();
    until("the sweep", async || count().await == 1).await;
    let from_the_future = rig.brevet.token(&rig.lasting_jwt(), TARGET).await;
    assert_ne!(header_of(&from_the_future)["kid"], header_of(&rig.live)["kid"]);
    // This entry's position is three days ahead, and so are the stamps of all later tokens.
    rig.brevet.revoke_held(&rig.live).await.expect(200);
    rig.revoked.extend([from_the_future, rig.live.clone()]);

    rig.step(0, 0).await;
    rig.assert_healed().await;
    let key_age = async || rig.brevet.metric(r#"brevet_key_age_seconds{algorithm="ES256"}"#).await;
    until("the keys' times to be corrected", async || key_age().await >= 0.0).await;
    rig.restart().await;
    rig.assert_healed().await;
}

#[tokio::test]
#[ignore = "needs Postgres and faketime: tests/run"]
async fn a_start_while_both_clocks_are_ahead_revives_nothing_on_postgres() {
    a_start_while_both_clocks_are_ahead_revives_nothing(Rig::start(true).await).await;
}

#[tokio::test]
#[ignore = "needs faketime: tests/run"]
async fn a_start_while_the_one_clock_is_ahead_revives_nothing_on_sqlite() {
    a_start_while_both_clocks_are_ahead_revives_nothing(Rig::start(false).await).await;
}

#[tokio::test]
#[ignore = "needs faketime: tests/run"]
async fn on_sqlite_a_running_replica_serves_nothing_while_its_clock_has_jumped() {
    let mut rig = Rig::start(false).await;
    for (step, reason) in [(THREE_DAYS, "ahead: fix it"), (-THREE_DAYS, "back: fix it")] {
        rig.step(step, step).await;
        rig.assert_nothing_is_served(reason).await;
        rig.step(0, 0).await;
        rig.assert_healed().await;
        assert!(rig.brevet.accepts("karmada", &rig.live).await);
    }
}
