//! One behaviour suite, run on SQLite and on Postgres.

mod audiences;
mod keys;
mod revocations;

use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, Row, SqliteConnection};

use crate::harness::{Answer, Brevet, Idp, Postgres, Setup};

macro_rules! on_both_stores {
    ($($module:ident::$name:ident,)*) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $name() {
                super::$module::$name(super::World::new(None).await).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs Postgres: tests/run"]
            async fn $name() {
                super::$module::$name(super::World::new(Some(super::Postgres::start().await)).await).await;
            })*
        }
    };
}

on_both_stores! {
    revocations::each_kind_kills_what_it_names_at_once_and_after_a_crash,
    revocations::a_revoked_subject_needs_a_company_jwt_from_after_the_cutoff,
    revocations::a_block_holds_until_it_is_lifted_and_revives_nothing,
    revocations::the_log_is_paged_and_keeps_text_as_text,
    revocations::the_sweep_takes_only_what_can_match_nothing,
    audiences::two_pairs_never_share_an_audience_even_in_a_race,
    audiences::a_pair_that_is_spelled_out_takes_its_audience,
    audiences::a_namespace_owns_no_more_than_its_quota_even_in_a_race,
    audiences::a_released_audience_goes_to_the_next_target_and_its_old_tokens_die,
    audiences::a_single_use_jwt_buys_one_token_even_in_a_race,
    keys::a_key_outlives_its_tokens_and_a_revoked_one_goes_at_once,
    keys::a_wrong_or_missing_seal_stops_the_start_and_loses_nothing,
    keys::writing_to_the_database_mints_nothing,
    keys::a_newer_schema_is_used_only_if_it_says_that_it_may_be,
}

pub struct World {
    idp: Idp,
    brevet: Brevet,
    postgres: Option<Postgres>,
}

impl World {
    async fn new(postgres: Option<Postgres>) -> Self {
        let idp = Idp::start().await;
        let mut setup =
            Setup::new(&idp).with("clusters", serde_json::json!({"name": "second", "accepts": ["*/deployer"]}));
        setup.config["rules"][0]["targets"] = serde_json::json!(["*/*"]);
        setup.config["clusters"][0]["accepts"] = serde_json::json!(["*/*"]);
        let url = postgres.as_ref().map_or_else(|| format!("sqlite:{}", setup.folder.path("brevet.db")), Postgres::url);
        Self { brevet: setup.set("database", url).start().await, idp, postgres }
    }

    /// A token for a member of the target's namespace.
    async fn token(&self, subject: &str, target: &str) -> String {
        self.brevet.token(&self.jwt(subject, target), target).await
    }

    fn jwt(&self, subject: &str, target: &str) -> String {
        self.idp.jwt(serde_json::json!({"sub": subject, "groups": [target.split('/').next()]}))
    }

    /// Whether the cluster that the token is for accepts it.
    async fn is_alive(&self, token: &str) -> bool {
        self.brevet.accepts(crate::harness::claims_of(token)["brevet"]["cluster"].as_str().unwrap(), token).await
    }

    async fn revoke(&self, body: Value) -> Value {
        self.brevet.revoke(&self.brevet.admin_token(&self.idp).await, body).await
    }

    async fn admin(&self, method: &str, route: &str) -> Answer {
        let request = self.brevet.http.request(method.parse().unwrap(), format!("{}/admin/v1{route}", self.brevet.url));
        Answer::to(request.bearer_auth(self.brevet.admin_token(&self.idp).await)).await
    }

    /// The first column, which must be text, of each row.
    async fn sql(&self, sql: &str) -> Vec<String> {
        if let Some(postgres) = &self.postgres {
            return postgres.sql(sql).await.lines().map(str::to_owned).collect();
        }
        let mut connection =
            SqliteConnection::connect(self.brevet.setup.config["database"].as_str().unwrap()).await.unwrap();
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }
}
