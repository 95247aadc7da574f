//! The syntax, the hosts and the parameters that are not about security.

use super::{Rig, Verdict::*};
use crate::harness::{Setup, assert_contains, free_port, run, until};

const URL: &str = "postgres://brevet@127.0.0.1:PORT/postgres";

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_connection_string_leads_where_it_leads_psql() {
    let rig = Rig::start().await;
    rig.postgres.sql("CREATE DATABASE brevet").await;
    rig.postgres.sql("CREATE DATABASE \"a+b c#é\"").await;
    let closed = format!("postgres://brevet@127.0.0.1:{},127.0.0.1:PORT/postgres", free_port());
    let cases = [
        ("postgresql://brevet@localhost:PORT", BothConnect),
        ("postgres://brevet@[::1]:PORT/postgres?", BothConnect),
        ("postgres://brevet@127.0.0.1:PORT/a+b%20c#%C3%A9", BothConnect),
        ("postgres://nobody@nowhere:1/x?host=127.0.0.1&port=PORT&user=brevet&dbname=a+b%20c%23é", BothConnect),
        ("postgres://brevet@:PORT/postgres?hostaddr=127.0.0.1&", BothConnect),
        ("postgres://brevet@%2FSOCKETS:PORT/postgres", BothConnect),
        ("postgres:///postgres?host=SOCKETS&port=PORT&user=brevet&sslmode=verify-full", BothConnect),
        ("host=SOCKETS port=PORT user=brevet requirepeer=daemon", BothRefuse("requirepeer")),
        ("host = ::1  port=PORT\nuser='brevet' dbname='a+b c#é' password='a:b\\'c'", BothConnect),
        ("host=127.0.0.1 port=PORT user=brevet dbname=a+b\\ c#é\n", BothConnect),
        (closed.as_str(), BothConnect),
        ("postgres://brevet@127.0.0.1,localhost/postgres?port=PORT&load_balance_hosts=random", BothConnect),
        ("postgres://brevet@127.0.0.1:PORT/postgres\n", OnlyBrevetConnects),
        ("host=127.0.0.1,localhost port=PORT,PORT,PORT", BothRefuse("one port, or one for each host")),
        ("host=127.0.0.1 port=99999", BothRefuse("from 1 to 65535")),
        ("hostaddr=localhost port=PORT", BothRefuse("must be an IP address")),
    ];
    rig.compare("", &cases).await;

    rig.home.write(".pg_service.conf", rig.fill("[other]\nport=1\n# sts\n[sts]\nhost=127.0.0.1\nport=PORT\nuser=x\n"));
    rig.compare("", &[("service=sts user=brevet dbname=postgres", BothConnect)]).await;
    let variables = [("PGHOST", "127.0.0.1"), ("PGPORT", "PORT"), ("PGUSER", "brevet"), ("PGDATABASE", "postgres")];
    rig.compare_with("postgres://", &variables, BothConnect).await;
    rig.compare_with(URL, &[("PGSERVICE", "missing")], BothRefuse("PGSERVICEFILE")).await;
    rig.compare_with(URL, &[("PGSSLMODE", "verify_full")], BothRefuse("sslmode must be one of")).await;
    rig.compare_with(URL, &[("PGREQUIRESSL", "1")], BothRefuse("does not support TLS")).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_parameter_is_honoured_or_refused_with_the_fix() {
    let rig = Rig::start().await;
    let cases = [
        (
            "keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=90000",
            BothConnect,
        ),
        ("connect_timeout=100&client_encoding=UTF8&gssencmode=disable&krbsrvname=x&sslcompression=0", BothConnect),
        ("max_protocol_version=latest&replication=false&fallback_application_name=x&sslrootcert=", BothConnect),
        ("target_session_attrs=read-write", BothConnect),
        ("target_session_attrs=primary", BothConnect),
        ("target_session_attrs=prefer-standby", BothConnect),
        ("target_session_attrs=read-only", BothRefuse("it is not read-only")),
        ("target_session_attrs=standby", BothRefuse("set target_session_attrs=primary")),
        ("target_session_attrs=master", BothRefuse("must be one of any, read-write")),
        ("sslMode=verify-full", BothRefuse("no connection parameter sslMode: did you mean sslmode?")),
        ("sslmode=no-verify", BothRefuse("sslmode must be one of")),
        ("sslmode=", BothRefuse("sslmode must be one of")),
        ("sslmode", BothRefuse("name=value")),
        ("ssl=true", BothRefuse("does not support TLS")),
        ("ssl=1", BothRefuse("choose the checks with sslmode")),
        ("requiressl=1", BothRefuse("does not support TLS")),
        ("gssencmode=require", BothRefuse("no GSSAPI encryption")),
        ("connect_timeout=10s", BothRefuse("whole number")),
        ("statement_timeout=5000", BothRefuse("options=-cstatement_timeout%3DVALUE")),
        ("targetServerType=primary", BothRefuse("target_session_attrs=read-write")),
        ("search_path=sts", BothRefuse("options=-csearch_path%3DNAME")),
        ("currentSchema=sts", BothRefuse("its tables are in the default schema")),
        ("schema=public&pgbouncer=true&connection_limit=1", OnlyBrevetConnects),
        ("ssl-mode=DISABLE&statement-cache-capacity=10", OnlyBrevetConnects),
        ("min_protocol_version=3.2&max_protocol_version=3.2", OnlyPsqlConnects("remove min_protocol_version")),
        ("replication=database", OnlyPsqlConnects("remove replication")),
        ("sslkeylogfile=~/keys", OnlyPsqlConnects("does not support sslkeylogfile")),
    ];
    rig.compare(&format!("{URL}?"), &cases).await;

    let setup = Setup::new(&rig.idp).set("database", rig.fill(&format!("{URL}?pgbouncer=true&application_name=a+b")));
    assert_contains(&run(&mut setup.command(&["check"])).await.stderr, "have no effect: pgbouncer");
    let _brevet = setup.start().await;
    let named = "SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = 'a+b'";
    until("the name to show", async || rig.postgres.sql(named).await == "t").await;
}

/// Nothing is dialled: each of these is refused when the config is read.
#[tokio::test]
async fn a_mangled_string_is_refused_without_showing_any_of_its_password() {
    let idp = crate::harness::Idp::start().await;
    for (text, fix) in [
        ("jdbc:postgresql://db/brevet?user=u&password=hunter2", "remove `jdbc:`"),
        ("postgresql+psycopg2://u:hunter2@db/brevet", "remove the driver's name"),
        ("\"postgres://u:hunter2@db/brevet?sslmode=require\"", "remove the quotes"),
        ("psql 'postgres://u:hunter2@db/brevet?sslmode=require'", "write postgres://"),
        ("DATABASE_URL=postgres://u:hunter2@db/brevet", "give the URL alone"),
        ("postgres://u:hunter2/x@db/brevet", "percent-encode"),
        ("postgres://u:12/hunter2@db/brevet", "percent-encode"),
        ("postgres://u:a@hunter2/x@db/brevet", "percent-encode"),
        ("postgres://u:hunter2/x?y=z@db/brevet", "percent-encode"),
        ("postgres://u:hunter2%00@db/brevet", "%00"),
        ("postgres://u:hunter2@::1/brevet", "IPv6 address in [ ]"),
        ("postgres://db/brevet?password=a&hunter2=b", "may be a part of the password"),
        ("postgres://db/brevet&password=hunter2", "parameters start with ?"),
        ("postgres://db/brevet?sslmode=require?password=hunter2", "have & between"),
        ("host=db;user=u;password=hunter2", "spaces between"),
        ("Host=db;Username=u;Password=hunter2", "did you mean host?"),
        ("host=db password=a hunter2", "in 'quotes'"),
        ("host=db password='hunter2", "never closed"),
    ] {
        let error = run(&mut Setup::new(&idp).set("database", text).command(&["check"])).await.failed();
        assert!(error.contains(fix) && !error.contains("hunter2"), "{text}: {error}");
    }
}
