//! A TCP relay on loopback that a test can freeze or cut, and a Redis that it can stop.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst},
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinHandle,
};

use super::{Folder, Process, free_port, run, tool};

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
    to_port: Arc<AtomicU16>,
    accepted: Arc<AtomicUsize>,
    link: watch::Sender<Link>,
    task: JoinHandle<()>,
}

impl Relay {
    pub async fn start(to_port: u16) -> Self {
        Self::start_on(free_port(), to_port).await
    }

    pub async fn start_on(port: u16, to_port: u16) -> Self {
        let link = watch::Sender::new(Link::Up);
        let (listener, state) = (TcpListener::bind(("127.0.0.1", port)).await.unwrap(), link.subscribe());
        let to_port = Arc::new(AtomicU16::new(to_port));
        let accepted = Arc::<AtomicUsize>::default();
        let (destination, count) = (Arc::clone(&to_port), Arc::clone(&accepted));
        let task = tokio::spawn(async move {
            let frozen = Arc::new(Mutex::new(Vec::new()));
            while let Ok((mut near, _)) = listener.accept().await {
                count.fetch_add(1, SeqCst);
                let (mut state, frozen, to_port) = (state.clone(), Arc::clone(&frozen), destination.load(SeqCst));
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
        Self { port, to_port, accepted, link, task }
    }

    /// How many it has accepted in all.
    pub fn connections(&self) -> usize {
        self.accepted.load(SeqCst)
    }

    /// Sends new connections elsewhere and leaves the open ones alone, as a Service does.
    pub fn lead_to(&self, port: u16) {
        self.to_port.store(port, SeqCst);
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
    pub port: u16,
    folder: Folder,
}

impl Redis {
    pub async fn start() -> Self {
        let (port, folder) = (free_port(), Folder::default());
        Self { process: Self::spawn(port, &folder, &[]).await, port, folder }
    }

    /// A node of a Redis Cluster, with no slots yet.
    pub async fn start_as_node() -> Self {
        let (port, bus, folder) = (free_port(), free_port().to_string(), Folder::default());
        let flags = ["--cluster-enabled", "yes", "--cluster-port", &bus];
        Self { process: Self::spawn(port, &folder, &flags).await, port, folder }
    }

    /// It takes TLS only.
    pub async fn start_with_tls(leaf: &super::pki::Leaf) -> Self {
        let (port, folder) = (free_port(), Folder::default());
        let (certificate, key) = (folder.write("tls.crt", &leaf.cert_pem), folder.write("tls.key", &leaf.key_pem));
        let tls = ["--port", "0", "--tls-port", &port.to_string(), "--tls-auth-clients", "no"];
        let flags = [&tls[..], &["--tls-cert-file", &certificate, "--tls-key-file", &key]].concat();
        Self { process: Self::spawn(port, &folder, &flags).await, port, folder }
    }

    pub async fn command(&self, words: &str) -> String {
        run(tool("redis-cli").args(["-e", "-u", &self.url()]).args(words.split(' '))).await.ok()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Self::spawn(self.port, &self.folder, &[]).await;
    }

    async fn spawn(port: u16, folder: &Folder, more: &[&str]) -> Process {
        let flags = ["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""];
        let mut process = Process::spawn(tool("redis-server").args(flags).args(more).current_dir(folder.root()));
        process.wait_for_port(port).await;
        process
    }
}
