//! Where the tables go, and what is there already.

use serde_json::json;
use sqlx::{Connection, SqliteConnection};

use crate::{
    harness::{Idp, Postgres, Setup, assert_contains, run},
    server::TARGET,
};

const SCHEMAS: &str = "SELECT schemaname FROM pg_tables WHERE tablename = 'keys_version'";

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn another_programs_table_is_named_and_left_alone_and_the_way_out_works() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    postgres.sql("CREATE ROLE guest LOGIN; GRANT CREATE ON SCHEMA public TO guest").await;
    let as_guest = postgres.url().replace("brevet@", "guest@");
    for (kind, name, rest, url) in [
        ("TABLE", "migrations", "(id serial, migration text, batch int)", postgres.url()),
        ("TABLE", "migrations", "(version bigint)", as_guest.clone()),
        ("TABLE", "signing_keys", "(id int)", postgres.url()),
        ("TYPE", "audiences", "AS ENUM ('a')", postgres.url()),
    ] {
        postgres.sql(&format!("CREATE {kind} {name} {rest}")).await;
        let error = run(&mut Setup::new(&idp).set("database", url).command(&["serve"])).await.failed();
        assert_contains(&error, &format!("needs ({name})"));
        assert_contains(&error, "options=-csearch_path%3Dbrevet");
        postgres.sql(&format!("DROP {kind} {name}")).await;
        assert_eq!(postgres.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await, "0");
    }
    postgres.sql("CREATE TABLE migrations (id int)").await;
    let mut brevet = Setup::new(&idp).set("database", format!("{as_guest}?options=-csearch_path%3Dbrevet")).spawn();
    brevet.process.logged("create the schema that search_path names").await;
    postgres.sql("CREATE SCHEMA brevet AUTHORIZATION guest").await;
    brevet.wait_ready().await;
    assert_eq!(postgres.sql(SCHEMAS).await, "brevet");
}

#[tokio::test]
async fn another_programs_table_in_sqlite_is_named_too() {
    let idp = Idp::start().await;
    for (sql, name) in
        [("CREATE TABLE migrations (id)", "(migrations)"), ("CREATE TABLE Audiences (id)", "(audiences)")]
    {
        let setup = Setup::new(&idp);
        let url = format!("sqlite:{}?mode=rwc", setup.folder.path("brevet.db"));
        let mut connection = SqliteConnection::connect(&url).await.unwrap();
        sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        assert_contains(&run(&mut setup.command(&["serve"])).await.failed(), name);
    }
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn tables_that_are_moved_as_the_manual_says_lose_nothing_under_any_spelling_of_options() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let mut brevet = Setup::new(&idp).set("database", postgres.url()).start().await;
    let (admin, token) = (brevet.admin_token(&idp).await, brevet.token(&idp.jwt(json!({})), TARGET).await);
    brevet.revoke(&admin, json!({"namespace": "team-b", "block": true})).await;
    brevet.process.kill();
    let manual = include_str!("../../../docs/database.md");
    postgres.sql(manual.split("```sql\n").nth(1).unwrap().split("```").next().unwrap()).await;

    for options in ["options=-csearch_path%3Dbrevet", "options=-c+search_path=brevet", "options[search_path]=brevet"] {
        brevet.setup.config["database"] = format!("{}?{options}", postgres.url()).into();
        brevet.restart().await;
        assert!(brevet.accepts("karmada", &token).await);
        brevet.exchange(&idp.jwt(json!({"groups": ["team-b"]})), "team-b/deployer").await.says(400, "blocked");
    }
    assert_eq!(postgres.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await, "0");

    let second = Setup::new(&idp).set("database", format!("{}?options=-csearch_path%3Dpublic", postgres.url()));
    second.start().await.process.logged("the schema 'brevet' holds Brevet's tables too").await;
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer: tests/run"]
async fn pgbouncers_statement_mode_is_named_and_its_session_mode_works() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let (statement, session) = (postgres.bouncer_in("statement").await, postgres.bouncer_in("session").await);
    let setup = Setup::new(&idp);
    let through = |port: u16| setup.replica().set("database", Postgres::url_at(port));
    for _ in ["with no tables yet", "with tables"] {
        through(statement.1).spawn().process.logged("PgBouncer is in statement mode").await;
        through(session.1).start().await.token(&idp.jwt(json!({})), TARGET).await;
    }
}
