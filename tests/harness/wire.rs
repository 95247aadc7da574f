//! A TCP relay on loopback that a test can freeze or cut, and a Redis that it can stop.

use std::sync::{Arc, Mutex};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinHandle,
};

use super::{Folder, Process, free_port, tool};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Up,
    /// Connections stay open and carry nothing, even after the link is up again: what a failover leaves behind.
    Frozen,
    /// Connections are closed, new ones too.
    Cut,
}

pub struct Relay {
    pub port: u16,
    link: watch::Sender<Link>,
    task: JoinHandle<()>,
}

impl Relay {
    pub async fn start(to_port: u16) -> Self {
        let (port, link) = (free_port(), watch::Sender::new(Link::Up));
        let (listener, state) = (TcpListener::bind(("127.0.0.1", port)).await.unwrap(), link.subscribe());
        let task = tokio::spawn(async move {
            let frozen = Arc::new(Mutex::new(Vec::new()));
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut state, frozen) = (state.clone(), Arc::clone(&frozen));
                tokio::spawn(async move {
                    let Ok(mut far) = TcpStream::connect(("127.0.0.1", to_port)).await else { return };
                    let _ = (near.set_nodelay(true), far.set_nodelay(true));
                    let fault = tokio::select! {
                        biased;
                        fault = state.wait_for(|link| *link != Link::Up) => fault.map_or(Link::Cut, |link| *link),
                        _ = copy_bidirectional(&mut near, &mut far) => Link::Cut,
                    };
                    if fault == Link::Frozen {
                        // The server's end is closed, so that it does not run out of connections.
                        frozen.lock().unwrap().push(near);
                    }
                });
            }
        });
        Self { port, link, task }
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct Redis {
    pub process: Process,
    port: u16,
    folder: Folder,
}

impl Redis {
    pub async fn start() -> Self {
        let (port, folder) = (free_port(), Folder::default());
        Self { process: Self::spawn(port, &folder).await, port, folder }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Self::spawn(self.port, &self.folder).await;
    }

    async fn spawn(port: u16, folder: &Folder) -> Process {
        let flags = ["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""];
        let mut process = Process::spawn(tool("redis-server").args(flags).current_dir(folder.root()));
        process.wait_for_port(port).await;
        process
    }
}
