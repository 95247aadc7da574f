//! Giving sqlx a connection that is already open.
//!
//! sqlx takes no socket and no certificate verifier: it only dials. So it is made to dial a Unix socket that exists for
//! this one connection, is told that it has logged in, and has its bytes passed on from then on.

use std::{io, path::PathBuf, time::Duration};

use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, split},
    net::{UnixListener, UnixStream},
    time::timeout,
};

use super::{
    failure::{Failure, Kind},
    wire::Wire,
};

/// AuthenticationOk, and ReadyForQuery outside a transaction.
const WELCOME: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";

/// `open` must connect once with the options that it is given.
pub async fn hand_over<T, F>(wire: Wire, open: impl FnOnce(PgConnectOptions) -> F) -> Result<T, Failure>
where
    F: Future<Output = sqlx::Result<T>>,
{
    let handover = async {
        let (folder, _keep) = private_folder()?;
        let listener = UnixListener::bind(folder.join(".s.PGSQL.1"))?;
        let options = PgConnectOptions::new_without_pgpass().socket(folder).port(1).ssl_mode(PgSslMode::Disable);
        let opening = open(options.statement_cache_capacity(0).disable_statement_logging());
        let serving = async {
            tokio::spawn(relay(welcome(&listener).await?, wire));
            Ok(())
        };
        tokio::try_join!(opening, serving)
    };
    match handover.await {
        Ok((opened, ())) => Ok(opened),
        Err(error) => Err(Kind::Unreachable.because(format!("Brevet cannot use a Unix socket of its own: {error}"))),
    }
}

/// A name in the abstract namespace needs no writable folder, which a container may lack.
#[cfg(target_os = "linux")]
fn private_folder() -> io::Result<(PathBuf, Option<tempfile::TempDir>)> {
    let mut name = [0; 16];
    aws_lc_rs::rand::fill(&mut name).map_err(io::Error::other)?;
    Ok((format!("\0brevet-{}", hex::encode(name)).into(), None))
}

#[cfg(not(target_os = "linux"))]
fn private_folder() -> io::Result<(PathBuf, Option<tempfile::TempDir>)> {
    let folder = tempfile::tempdir()?;
    Ok((folder.path().to_owned(), Some(folder)))
}

async fn welcome(listener: &UnixListener) -> io::Result<UnixStream> {
    loop {
        let (mut stream, _) = listener.accept().await?;
        // Any process on this network can dial an abstract socket, and would get a session that is logged in.
        if stream.peer_cred().ok().and_then(|peer| peer.pid()) != Some(std::process::id() as i32) {
            continue;
        }
        let mut startup = vec![0; stream.read_u32().await?.saturating_sub(4) as usize];
        stream.read_exact(&mut startup).await?;
        stream.write_all(WELCOME).await?;
        return Ok(stream);
    }
}

/// Ends as soon as either side does, so that a server that has gone silent cannot keep it alive.
async fn relay(mut near: UnixStream, Wire(far): Wire) {
    let ((mut from_sqlx, mut to_sqlx), (mut from_server, mut to_server)) = (near.split(), split(far));
    tokio::select! {
        _ = copy(&mut from_sqlx, &mut to_server) => {}
        _ = copy(&mut from_server, &mut to_sqlx) => {}
    }
    drop(near);
    let _ = timeout(Duration::from_secs(1), to_server.shutdown()).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn another_process_is_not_given_the_connection() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        let mut stranger = tokio::process::Command::new(std::env::current_exe().unwrap());
        stranger.args(["--exact", "infra::postgres::handover::tests::another_process_is_not_given_the_connection"]);
        let answer = async |path: PathBuf| {
            let (mut stream, mut answer) = (UnixStream::connect(path).await.unwrap(), Vec::new());
            let _ = stream.write_u32(4).await;
            let _ = stream.read_to_end(&mut answer).await;
            answer
        };
        // The stranger is this test again, in a process of its own.
        if let Some(path) = std::env::var_os("HANDOVER_SOCKET") {
            return assert_eq!(answer(path.into()).await, b"");
        }
        let callers = async {
            let output = stranger.env("HANDOVER_SOCKET", &path).output().await.unwrap();
            assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
            answer(path.clone()).await
        };
        let (own, ()) = tokio::join!(callers, async { drop(welcome(&listener).await.unwrap()) });
        assert_eq!(own, WELCOME);
    }
}
