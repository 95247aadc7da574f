//! A caller of the socket that tries to fill the plugin's memory.

use super::rig::{BackEnd, Kind, plugin, random_key};
use crate::{
    floods::{Endpoint, Flood},
    harness::until,
};

#[tokio::test]
async fn unfinished_calls_and_idle_connections_are_bounded_and_an_apiserver_is_still_served() {
    let back_end = BackEnd::start(Kind::File).await;
    let plugin = back_end.plugin().await;
    let (endpoint, before) = (Endpoint::Socket(plugin.socket.clone()), plugin.process.memory_mib("VmHWM"));
    let _held = [Flood::UnfinishedMessages.send(&endpoint).await, Flood::IdleConnections.send(&endpoint).await];
    plugin.process.logged("connections are at their limit").await;
    until("the queue of connections to drain", async || plugin::status(&plugin.socket).await.is_ok()).await;
    let secret = random_key();
    assert_eq!(plugin.decrypt(&plugin.encrypt(&secret).await.unwrap()).await.unwrap(), secret);
    let growth = plugin.process.memory_mib("VmHWM") - before;
    assert!(growth < 64.0, "{growth} MiB");
}
