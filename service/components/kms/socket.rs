//! Creating the socket. Whoever can connect to it can decrypt, so its file permissions are the only access control.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Mode, OFlags};
use tokio::net::{UnixListener, UnixSocket, UnixStream};

use crate::infra::{files::shown, seal::kms_v2};

/// The longest path that fits in a Unix socket's address.
const LONGEST_PATH: usize = 107;
const IN_USE: &str = "another process is serving there: stop it, or choose another path";

/// Holds the lock on a socket's path. Dropping it removes the socket.
pub struct SocketGuard {
    path: PathBuf,
    inode: u64,
    _lock: File,
}

/// Listens on a socket that only this user, and `group` if given, can use. It replaces one that a dead process left.
pub async fn listen(endpoint: &Path, group: Option<u32>) -> Result<(UnixListener, SocketGuard)> {
    let path = kms_v2::socket_path(endpoint)?;
    lock_and_bind(&path, group).await.with_context(|| format!("cannot listen on {}", shown(&path)))
}

impl SocketGuard {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for SocketGuard {
    fn drop(&mut self) {
        // A plugin that knows nothing of the lock may have put its own socket there.
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

async fn lock_and_bind(path: &Path, group: Option<u32>) -> Result<(UnixListener, SocketGuard)> {
    ensure!(
        kms_v2::abstract_name(path).is_none(),
        "an abstract socket has no permissions, so every process in the network namespace could decrypt: use a path"
    );
    ensure!(path.as_os_str().len() <= LONGEST_PATH, "a socket's path is {LONGEST_PATH} bytes at most");
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o755).create(folder).context("cannot make its folder")?;
    }
    let lock = lock_beside(path)?;
    remove_if_stale(path).await?;
    let listener = bind(path, group)?;
    Ok((listener, SocketGuard { path: path.to_owned(), inode: fs::symlink_metadata(path)?.ino(), _lock: lock }))
}

/// Locks a file beside the socket. Without the lock, two plugins could both find the socket stale, and the second
/// remove the one that the first has just made. The kernel releases the lock when the process dies. The file stays:
/// removing it would bring the same race back.
fn lock_beside(socket: &Path) -> Result<File> {
    let path = socket.with_added_extension("lock");
    let flags = OFlags::CREATE | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = rustix::fs::open(&path, flags, Mode::RUSR | Mode::WUSR);
    let file = File::from(opened.with_context(|| format!("cannot open {}", shown(&path)))?);
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(IN_USE),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", shown(&path))),
    }
}

async fn remove_if_stale(path: &Path) -> Result<()> {
    let found = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    ensure!(found.file_type().is_socket(), "it exists and is not a socket: remove it, or choose another path");
    // Only a refusal proves that nobody listens. A full queue, or a lack of permission, does not.
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
            tracing::info!("replacing the socket that an earlier process left");
            fs::remove_file(path).context("cannot remove the stale socket")
        }
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error).context("cannot tell whether it is in use"),
        _ => bail!(IN_USE),
    }
}

fn bind(path: &Path, group: Option<u32>) -> io::Result<UnixListener> {
    let socket = UnixSocket::new_stream()?;
    // On Linux the socket's file is created with this mode. On any system, nobody can connect before `listen`, which is
    // called only after the permissions are set.
    let _ = rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR);
    socket.bind(path)?;
    if let Some(gid) = group {
        let cannot =
            |error| io::Error::other(format!("cannot give it to the group {gid}; is this user in it? {error}"));
        std::os::unix::fs::lchown(path, None, group).map_err(cannot)?;
    }
    fs::set_permissions(path, Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }))?;
    socket.listen(1024)
}
