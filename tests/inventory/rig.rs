//! A server with every role, two clusters and two tenants.

use std::process::Command;

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

use crate::harness::{
    Answer, Brevet, Idp, Output, Postgres, Setup, brevet, claims_of, eventually, process::Signal, run,
};

pub struct Rig {
    pub idp: Idp,
    pub brevet: Brevet,
    pub postgres: Option<Postgres>,
}

/// User names come from the claim `name` where there is one. The groups `platform` and `audit` get their roles, and
/// everybody is the tenant of its groups' namespaces.
pub fn setup(idp: &Idp) -> Setup {
    let rule = |name: &str, target: &str, when: &str| json!({"name": name, "trust": "corp", "targets": [target], "when": when});
    let mut setup = Setup::new(idp)
        .set("rateLimit", "off")
        .with("rules", rule("apps", "*/app", "target.namespace in claims.groups"))
        .with("rules", rule("auditors", "brevet/auditor", "'audit' in claims.groups"))
        .with("rules", rule("tenants", "brevet/tenant", "has(claims.groups)"))
        .with("clusters", json!({"name": "second", "accepts": ["*/*"], "authorizes": true}));
    setup.config["rules"][0]["username"] = "'corp:' + claims.?name.orValue(claims.sub)".into();
    setup.config["rules"][0]["groups"] = "claims.groups.map(g, 'corp:' + g)".into();
    setup.config["rules"][4]["namespaces"] = "claims.groups".into();
    setup.config["trust"][0]["record"] = json!(["run_id", "email"]);
    setup
}

impl Rig {
    pub async fn on_sqlite(change: impl FnOnce(Setup) -> Setup) -> Self {
        let idp = Idp::start().await;
        Self { brevet: change(setup(&idp)).start().await, idp, postgres: None }
    }

    pub async fn on_postgres(change: impl FnOnce(Setup) -> Setup) -> Self {
        let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
        Self {
            brevet: change(setup(&idp).set("database", postgres.url())).start().await,
            idp,
            postgres: Some(postgres),
        }
    }

    pub fn postgres(&self) -> &Postgres {
        self.postgres.as_ref().unwrap()
    }

    pub fn jwt(&self, subject: &str, group: &str) -> String {
        self.idp.jwt(json!({"sub": subject, "groups": [group]}))
    }

    /// A token for a member of the target's namespace.
    pub async fn token(&self, subject: &str, target: &str) -> String {
        self.brevet.token(&self.jwt(subject, target.split('/').next().unwrap()), target).await
    }

    pub async fn admin(&self) -> String {
        self.brevet.admin_token(&self.idp).await
    }

    pub async fn tenant(&self, namespace: &str) -> String {
        self.brevet.token(&self.jwt(&format!("lead-of-{namespace}"), namespace), "brevet/tenant").await
    }

    pub async fn works(&self, token: &str) -> bool {
        self.brevet.accepts(claims_of(token)["brevet"]["cluster"].as_str().unwrap(), token).await
    }

    /// `request` is like `GET /tokens?state=all`.
    pub async fn ask(&self, bearer: &str, request: &str, body: Value) -> Answer {
        ask(&self.brevet, bearer, request, body).await
    }

    pub async fn list(&self, bearer: &str, query: &str) -> Value {
        self.ask(bearer, &format!("GET /tokens?{query}"), Value::Null).await.expect(200)
    }

    /// The ids on a page.
    pub async fn ids(&self, bearer: &str, query: &str) -> Vec<String> {
        field_of_each(&self.list(bearer, query).await["items"], "tokenId")
    }

    /// Waits until the replica has written all that it has issued, which on a busy machine a reading does not.
    pub async fn settle(&self) {
        let (admin, last) = (self.admin().await, self.admin().await);
        eventually("the inventory", async || self.ids(&admin, &format!("tokenId={}", id(&last))).await.pop()).await;
    }

    /// Waits for an answer that admits a gap with this cause, and returns that answer.
    pub async fn admits(&self, bearer: &str, query: &str, cause: &str) -> Value {
        let has_it = |page: &Value| field_of_each(&page["incomplete"], "cause").iter().any(|found| found == cause);
        eventually(&format!("a gap that is {cause}"), async || Some(self.list(bearer, query).await).filter(has_it))
            .await
    }

    /// A command with these words, split at spaces, that signs in as a member of this group.
    pub fn command(&self, group: &str, words: &str) -> Command {
        let jwt = self.brevet.setup.folder.write(&format!("{group}.jwt"), self.jwt(&format!("in-{group}"), group));
        let mut command = brevet();
        command.args(words.split(' ')).args(["--from-file", &jwt]).current_dir(self.brevet.setup.folder.root());
        command.env("BREVET_SERVER", &self.brevet.url).env("BREVET_CA_FILE", self.brevet.ca_file());
        command
    }

    pub async fn run(&self, group: &str, words: &str) -> Output {
        run(&mut self.command(group, words)).await
    }

    pub async fn stop(&mut self) {
        self.brevet.process.signal(Signal::TERM);
        self.brevet.process.exit().await;
    }

    pub async fn sql(&self, sql: &str) {
        if let Some(postgres) = &self.postgres {
            return drop(postgres.sql(sql).await);
        }
        let url = format!("sqlite:{}", self.brevet.setup.folder.path("brevet.db"));
        let mut connection = SqliteConnection::connect(&url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("PRAGMA busy_timeout = 60000; {sql}")))
            .execute(&mut connection)
            .await
            .unwrap();
        connection.close().await.unwrap();
    }
}

pub async fn ask(server: &Brevet, bearer: &str, request: &str, body: Value) -> Answer {
    let (method, route) = request.split_once(' ').unwrap();
    let request = server.http.request(method.parse().unwrap(), format!("{}/admin/v1{route}", server.url));
    Answer::to(if body.is_null() { request } else { request.json(&body) }.bearer_auth(bearer)).await
}

pub fn id(token: &str) -> String {
    claims_of(token)["jti"].as_str().unwrap().to_owned()
}

pub fn field_of_each(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
}
