//! The hosts of a connection string, and opening a socket to one.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::net::sockopt;
use tokio::net::{TcpStream, UnixStream, lookup_host};

use super::{
    failure::{Failure, Kind},
    url::Parameters,
    wire::Wire,
};

/// Where Debian, Homebrew and a build from source keep the server's socket.
pub const SOCKET_FOLDERS: [&str; 3] = ["/var/run/postgresql", "/private/tmp", "/tmp"];

pub struct Host {
    /// A name, an address or a socket's folder. The certificate and the password file are matched against it.
    pub name: String,
    /// `hostaddr`, which is dialled in place of the name.
    address: Option<IpAddr>,
    pub port: u16,
}

pub enum Address {
    Tcp(SocketAddr),
    Unix(String),
}

/// Times are in seconds, but for `user_timeout`, which is in milliseconds.
pub struct Keepalives {
    is_on: bool,
    idle: Option<u32>,
    interval: Option<u32>,
    count: Option<u32>,
    user_timeout: Option<u32>,
}

impl Host {
    pub fn all(given: &Parameters) -> Result<Vec<Self>> {
        let (names, addresses, ports) = (given.list("host"), given.list("hostaddr"), given.list("port"));
        let count = names.len().max(addresses.len()).max(1);
        ensure!(
            names.is_empty() || addresses.is_empty() || names.len() == addresses.len(),
            "give as many addresses in hostaddr as there are hosts"
        );
        ensure!(ports.len() <= 1 || ports.len() == count, "give one port, or one for each host");
        let at = |list: &[&str], index: usize| list.get(index).map_or("", |item| item.trim()).to_owned();
        let port = |index| at(&ports, if ports.len() == 1 { 0 } else { index });
        (0..count).map(|index| Self::new(&at(&names, index), &at(&addresses, index), &port(index))).collect()
    }

    fn new(name: &str, address: &str, port: &str) -> Result<Self> {
        let port = if port.is_empty() { Some(5432) } else { port.parse().ok().filter(|port| *port > 0) };
        let port = port.context("not a valid Postgres URL: a port must be a number from 1 to 65535")?;
        let parsed = (!address.is_empty()).then(|| address.parse()).transpose().ok();
        let parsed = parsed.context("hostaddr must be an IP address: a name belongs in host")?;
        let local = || SOCKET_FOLDERS.into_iter().find(|folder| Path::new(&socket_in(folder, port)).exists());
        let name = match (name.trim_start_matches('[').trim_end_matches(']'), address) {
            ("", "") => local().unwrap_or("localhost"),
            ("", address) => address,
            (name, _) => name,
        };
        let host = Self { name: name.to_owned(), address: parsed, port };
        ensure!(
            host.is_socket() || name.chars().all(|c| c.is_alphanumeric() || "-._:%".contains(c)),
            "a host must be a name, an IP address or the folder of a Unix socket, with commas between several"
        );
        Ok(host)
    }

    pub async fn addresses(&self) -> Result<Vec<Address>, Failure> {
        if let Some(address) = self.address {
            return Ok(vec![Address::Tcp((address, self.port).into())]);
        }
        if self.is_socket() {
            return Ok(vec![Address::Unix(socket_in(&self.name, self.port))]);
        }
        Ok(lookup_host((self.name.as_str(), self.port)).await?.map(Address::Tcp).collect())
    }

    pub fn is_local(&self) -> bool {
        let address = self.address.or_else(|| self.name.parse().ok());
        address.map_or_else(|| self.is_socket() || self.name == "localhost", |address| address.is_loopback())
    }

    /// One that starts with `@` is in Linux's abstract namespace.
    fn is_socket(&self) -> bool {
        self.name.starts_with(['/', '@'])
    }
}

impl Address {
    /// `peer` is the user that must own the other end of a Unix socket.
    pub async fn dial(&self, keepalives: &Keepalives, peer: Option<&str>) -> Result<Wire, Failure> {
        match self {
            Self::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                keepalives.apply(&stream).map_err(|error| {
                    Kind::Unreachable.because(format!("the system refuses the values for keepalives: {error}"))
                })?;
                Ok(Wire(Box::new(stream)))
            }
            Self::Unix(path) => {
                let path = path.strip_prefix('@').map_or(path.clone(), |name| format!("\0{name}"));
                let stream = UnixStream::connect(path).await?;
                if let Some(user) = peer
                    && user_id(user) != Some(stream.peer_cred()?.uid())
                {
                    let why = "the server does not run as the user that requirepeer names, going by /etc/passwd";
                    return Err(Kind::Unreachable.because(why));
                }
                Ok(Wire(Box::new(stream)))
            }
        }
    }
}

impl Keepalives {
    pub fn new(given: &Parameters) -> Result<Self> {
        Ok(Self {
            is_on: given.number("keepalives")?.is_some() || given.get("keepalives").is_none(),
            idle: given.number("keepalives_idle")?,
            interval: given.number("keepalives_interval")?,
            count: given.number("keepalives_count")?,
            user_timeout: given.number("tcp_user_timeout")?,
        })
    }

    fn apply(&self, socket: &TcpStream) -> io::Result<()> {
        if !self.is_on {
            return Ok(());
        }
        let seconds = |count: u32| Duration::from_secs(count.into());
        sockopt::set_socket_keepalive(socket, true)?;
        self.idle.map(|idle| sockopt::set_tcp_keepidle(socket, seconds(idle))).transpose()?;
        self.interval.map(|interval| sockopt::set_tcp_keepintvl(socket, seconds(interval))).transpose()?;
        self.count.map(|count| sockopt::set_tcp_keepcnt(socket, count)).transpose()?;
        // Other systems lack this option, and libpq too goes without it there.
        if let Some(_milliseconds) = self.user_timeout {
            #[cfg(target_os = "linux")]
            sockopt::set_tcp_user_timeout(socket, _milliseconds)?;
        }
        Ok(())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.name, self.port)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.fmt(f),
        }
    }
}

fn socket_in(folder: &str, port: u16) -> String {
    format!("{folder}/.s.PGSQL.{port}")
}

fn user_id(name: &str) -> Option<u32> {
    let users = std::fs::read_to_string("/etc/passwd").ok()?;
    users.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split(':').nth(1)?.parse().ok())
}
