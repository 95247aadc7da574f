//! An upgraded connection (exec, attach, port-forward): bytes both ways, unread, until a side or the token ends.

use std::sync::Arc;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, copy, split};

use super::token::Pass;
use crate::infra::net::listener::Account;

/// The connection to the apiserver, and the buffers of both directions.
const MEMORY: usize = 64 << 10;

pub async fn carry(caller: OnUpgrade, apiserver: OnUpgrade, pass: &Pass, account: &Arc<Account>) {
    let _hold = account.hold(MEMORY);
    let both_ways = async {
        let (caller, apiserver) = tokio::try_join!(caller, apiserver).ok()?;
        let (mut from_caller, mut to_caller) = split(TokioIo::new(caller));
        let (mut from_apiserver, mut to_apiserver) = split(TokioIo::new(apiserver));
        // As in the apiserver's own proxy, the first side to finish ends both.
        tokio::select! {
            _ = copy(&mut from_caller, &mut to_apiserver) => to_apiserver.shutdown().await.ok(),
            _ = copy(&mut from_apiserver, &mut to_caller) => to_caller.shutdown().await.ok(),
        }
    };
    tokio::select! {
        biased;
        _ = pass.ended() => {}
        () = account.evicted() => {}
        _ = both_ways => {}
    }
}
