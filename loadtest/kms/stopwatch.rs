//! What the plugin adds to each single call to Vault.
//!
//! Vault's own slowest calls take several milliseconds, and chance decides which of two series gets more of them. So
//! here a relay times Vault's part of the very same call. Its own hops, and the plugin's HTTPS, count as the plugin's.

use std::{cell::Cell, time::Instant};

use futures_util::{StreamExt, future::select};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
};
use tokio_stream::wrappers::TcpListenerStream;

use super::{
    WARM_UP,
    rig::{Plugin, Vault, plugin, random_key},
};
use crate::latency::Latencies;

/// When a call's first bytes had gone to Vault, and when the last came back.
#[derive(Default)]
struct Stopwatch {
    asked: Cell<Option<Instant>>,
    answered: Cell<Option<Instant>>,
}

/// For Encrypt, and for Decrypt.
pub async fn added(vault: &Vault, calls: usize) -> [Latencies; 2] {
    let (listener, stopwatch) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Stopwatch::default());
    let seal = vault.seal(json!({"address": format!("https://{}", listener.local_addr().unwrap())}));
    let relay =
        TcpListenerStream::new(listener).for_each_concurrent(None, |near| stopwatch.relay(near.unwrap(), vault));
    let measure = async {
        let plugin = Plugin::start(&vault.folder.write("timed.yaml", json!({"seal": seal}).to_string())).await;
        let (mut client, mut added) = (plugin::client(&plugin.socket), <[Latencies; 2]>::default());
        for call in 0..WARM_UP + calls {
            if call == WARM_UP {
                added = Default::default();
            }
            let seed = random_key();
            let sealed = stopwatch.time(&mut added[0], plugin::encrypt(&mut client, &seed)).await.unwrap();
            assert_eq!(stopwatch.time(&mut added[1], plugin::decrypt(&mut client, &sealed)).await.unwrap(), seed);
        }
        added
    };
    tokio::select! {
        added = measure => added,
        () = relay => panic!("the relay stopped"),
    }
}

impl Stopwatch {
    async fn time<T>(&self, added: &mut Latencies, call: impl Future<Output = T>) -> T {
        self.asked.set(None);
        let started = Instant::now();
        let outcome = call.await;
        let at_vault = self.answered.get().unwrap() - self.asked.get().expect("the call never reached Vault");
        added.record(started.elapsed() - at_vault);
        outcome
    }

    async fn relay(&self, mut near: TcpStream, vault: &Vault) {
        let mut far = TcpStream::connect(("127.0.0.1", vault.port)).await.unwrap();
        [&near, &far].into_iter().for_each(|stream| stream.set_nodelay(true).unwrap());
        let ((from_plugin, to_plugin), (from_vault, to_vault)) = (near.split(), far.split());
        let asking = copy(from_plugin, to_vault, |_| self.asked.update(|first| first.or(Some(Instant::now()))));
        let answering = copy(from_vault, to_plugin, |read_at| self.answered.set(Some(read_at)));
        select(Box::pin(asking), Box::pin(answering)).await;
    }
}

/// Calls `passed` after each write, with the time of its read.
async fn copy(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, passed: impl Fn(Instant)) -> Option<()> {
    let mut buffer = [0; 16 << 10];
    loop {
        let size = from.read(&mut buffer).await.ok().filter(|size| *size > 0)?;
        let read_at = Instant::now();
        to.write_all(&buffer[..size]).await.ok()?;
        passed(read_at);
    }
}
