//! Passwords, and the ways in which a server may ask for them.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::{Rig, Verdict::*};
use crate::harness::{Ca, Setup, free_port};

const RULES: &str = "host all brevet all trust\nhost all clear all password\nhost all old all md5\n\
    hostssl all sealed all trust\nhostnossl all bare all trust\nhost all sealed,bare all reject\n\
    host all all all scram-sha-256\n";

async fn with_roles(roles: &[(&str, &str)]) -> Rig {
    let rig = Rig::start().await;
    for (role, password) in roles {
        let hash = if *role == "old" { "md5" } else { "scram-sha-256" };
        let create = format!("CREATE ROLE \"{role}\" SUPERUSER LOGIN PASSWORD '{password}'");
        rig.postgres.sql(&format!("SET password_encryption = '{hash}'; {create}")).await;
    }
    rig.postgres.admit(RULES).await;
    rig
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_password_may_hold_any_character() {
    let roles = [
        ("odd", "hunter2?#:+=&[] é"),
        ("at", "hunter2@%zz"),
        ("me@corp,x", "hunter2+/="),
        // SASLprep changes the first, and forbids the second.
        ("prepared", "hunter2\u{a0}\u{2168}"),
        ("raw", "hunter2\u{a0}🔑"),
    ];
    let rig = with_roles(&roles).await;
    let cases = [
        ("odd:hunter2?#:+=&[]%20é@127.0.0.1:PORT/postgres", BothConnect),
        ("at:hunter2%40%25zz@127.0.0.1:PORT/postgres", BothConnect),
        ("at:hunter2@%zz@127.0.0.1:PORT/postgres", OnlyBrevetConnects),
        ("me%40corp,x:hunter2+%2F=@127.0.0.1:PORT/postgres", BothConnect),
        ("127.0.0.1:PORT/postgres?user=me@corp,x&password=hunter2+/%3D", BothConnect),
        ("prepared:hunter2%20IX@127.0.0.1:PORT/postgres", BothConnect),
        ("prepared:hunter2\u{a0}\u{2168}@127.0.0.1:PORT/postgres", BothConnect),
        ("raw:hunter2\u{a0}🔑@127.0.0.1:PORT/postgres", BothConnect),
        ("odd:hunter2@127.0.0.1:PORT/postgres", BothRefuse("password authentication failed")),
        ("odd@127.0.0.1:PORT/postgres", BothRefuse("it asks for a password, and there is none")),
    ];
    rig.compare("postgres://", &cases).await;

    let url = "postgres://odd@127.0.0.1:PORT/postgres";
    rig.compare_with(url, &[("PGPASSWORD", roles[0].1)], BothConnect).await;
    rig.home.write("pass", rig.fill("# note\n*:1:*:odd:wrong\n127.0.0.1:PORT:postgres:odd:hunter2?#\\:+=&[] é\r\n"));
    rig.compare(url, &[("?passfile=~/pass", BothRefuse("mode 0600"))]).await;
    rig.shell("chmod 600 pass").await;
    rig.compare(url, &[("?passfile=~/pass", BothConnect), ("?passfile=~/pass&user=at", BothRefuse("no line"))]).await;
    rig.shell("mv pass .pgpass").await;
    rig.compare(url, &[("", BothConnect)]).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn no_weaker_a_login_is_accepted_than_the_url_asks_for() {
    let rig = with_roles(&["scram", "old", "clear", "sealed", "bare"].map(|role| (role, "hunter2"))).await;
    rig.postgres.serve_tls(&Ca::new("ca").server()).await;
    let cases = [
        ("user=clear", BothConnect),
        ("user=old require_auth=md5,password", BothConnect),
        ("user=scram require_auth=scram-sha-256 channel_binding=require", BothConnect),
        ("user=scram require_auth=!password,!md5 channel_binding=disable", BothConnect),
        ("user=clear require_auth=scram-sha-256", BothRefuse("'password', which require_auth does not allow")),
        ("user=old require_auth=!md5", BothRefuse("'md5', which require_auth")),
        ("user=brevet require_auth=scram-sha-256", BothRefuse("'none', which require_auth")),
        ("user=brevet require_auth=!none", BothRefuse("'none', which require_auth")),
        ("user=scram require_auth=md5,!password", BothRefuse("require_auth must list")),
        ("user=scram channel_binding=require sslmode=disable", BothRefuse("'scram-sha-256' without TLS")),
        ("user=clear channel_binding=require", BothRefuse("'password' over TLS")),
        ("user=brevet channel_binding=require", BothRefuse("'none' over TLS")),
        ("user=brevet sslmode=allow", BothConnect),
        ("user=sealed sslmode=allow", BothConnect),
        ("user=bare sslmode=prefer", BothConnect),
        ("user=bare sslmode=require", BothRefuse("pg_hba.conf rejects")),
        ("user=sealed sslmode=disable", BothRefuse("pg_hba.conf rejects")),
    ];
    rig.compare("host=127.0.0.1 port=PORT dbname=postgres password=hunter2 ", &cases).await;
}

/// A real Postgres cannot be made to lie, so these servers are stand-ins.
#[tokio::test]
async fn a_server_that_cannot_prove_that_it_knows_the_password_is_refused() {
    let idp = crate::harness::Idp::start().await;
    for last_word in [&b"\0\0\0\0"[..], b"\0\0\0\x0cv=AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="] {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let url = format!("postgres://u:hunter2@127.0.0.1:{port}/x?sslmode=disable&require_auth=scram-sha-256");
        let brevet = Setup::new(&idp).set("database", url).spawn();
        tokio::select! {
            () = brevet.process.logged("did not prove that it knows the password") => {}
            _ = async { loop { let _ = pose(&listener, last_word).await; } } => {}
        }
    }
}

async fn pose(listener: &TcpListener, last_word: &[u8]) -> std::io::Result<()> {
    let (mut stream, _) = listener.accept().await?;
    for step in 0..3 {
        if step > 0 {
            stream.read_u8().await?;
        }
        let mut message = vec![0; stream.read_u32().await? as usize - 4];
        stream.read_exact(&mut message).await?;
        let nonce = String::from_utf8_lossy(&message).rsplit(",r=").next().unwrap().to_owned();
        let challenge = format!("\0\0\0\x0br={nonce}x,s=c2FsdA==,i=1");
        let body = [b"\0\0\0\x0aSCRAM-SHA-256\0\0", challenge.as_bytes(), last_word][step];
        stream.write_all(&[b"R", &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()).await?;
    }
    stream.write_all(b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I").await?;
    stream.read_u8().await.map(drop)
}
