//! Finds, binds and connects to the socket of a workspace's daemon, and keeps other users out.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;

use crate::base::{Context, Digest, Environment, Result, bail, regular_file};
use crate::platform::descriptor::{path_for_other_processes, path_for_this_process};
use crate::platform::this_process;

/// Of the digest that names a workspace's files in the runtime folder.
const KEY_DIGITS: usize = 24;

#[derive(Clone)]
pub struct Endpoint {
    folder: PathBuf,
    key: String,
}

/// The listening socket, and the lock that makes this process the workspace's daemon. Dropping it removes the socket.
pub struct BoundEndpoint {
    pub listener: UnixListener,
    pub folder: File,
    endpoint: Endpoint,
    socket_inode: Option<u64>,
    _lock: File,
}

impl BoundEndpoint {
    /// A path at which any tool can connect, even where the real one is too long for a socket address.
    pub fn address(&self) -> PathBuf {
        let path = self.endpoint.socket_path();
        if SocketAddr::from_pathname(&path).is_ok() {
            return path;
        }
        path_for_other_processes(self.folder.as_fd()).join(format!("{}.sock", self.endpoint.key))
    }

    pub fn has_socket(&self) -> bool {
        self.endpoint.socket_inode() == self.socket_inode
    }
}

impl Drop for BoundEndpoint {
    fn drop(&mut self) {
        if self.has_socket() {
            let _ = fs::remove_file(self.endpoint.socket_path());
        }
    }
}

impl Endpoint {
    /// The folder that holds each user's folder of endpoints.
    pub fn runtime_folder(environment: &Environment) -> &Path {
        match environment.get("RUSHD_RUNTIME_DIR").map(Path::new) {
            Some(chosen) if chosen.is_absolute() => chosen,
            _ => Path::new("/tmp"),
        }
    }

    /// Namespaces are part of the key, so that a command never enters or leaves a sandbox by way of the daemon.
    pub fn new(runtime_folder: &Path, root: &Path) -> Self {
        let namespaces = this_process::namespaces();
        let parts = namespaces.iter().map(PathBuf::as_path).chain([root]);
        let mut key = Digest::of_parts(parts.map(|part| part.as_os_str().as_bytes())).to_string();
        key.truncate(KEY_DIGITS);
        Self {
            folder: folder_of_this_user(runtime_folder),
            key,
        }
    }

    /// One for each socket of this user. Its daemon may be dead.
    pub fn all(runtime_folder: &Path) -> Vec<Self> {
        let folder = folder_of_this_user(runtime_folder);
        let mut endpoints = Vec::new();
        for file in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if let Some(key) = file.file_name().to_string_lossy().strip_suffix(".sock") {
                endpoints.push(Self {
                    folder: folder.clone(),
                    key: key.to_owned(),
                });
            }
        }
        endpoints
    }

    pub fn socket_path(&self) -> PathBuf {
        self.folder.join(format!("{}.sock", self.key))
    }

    pub fn log_path(&self) -> PathBuf {
        self.folder.join(format!("{}.log", self.key))
    }

    /// `None` means that no daemon listens.
    pub fn connect(&self) -> Result<Option<UnixStream>> {
        let Some(folder) = self.open_folder()? else {
            return Ok(None);
        };
        let attempt = || format!("cannot use the daemon at {}", self.socket_path().display());
        let stream = match UnixStream::connect(self.short_path(&folder, "sock")) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                return Ok(None);
            }
            connected => connected.context(attempt)?,
        };
        trusted_peer(&stream).context(attempt)?;
        Ok(Some(stream))
    }

    /// `None` means that another daemon has it. Whatever a dead one left is replaced.
    pub fn bind(&self) -> Result<Option<BoundEndpoint>> {
        let attempt = || format!("cannot listen at {}", self.socket_path().display());
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)
            .context(attempt)?;
        let Some(folder) = self.open_folder()? else {
            bail!("{}: its folder was removed", attempt())
        };

        let lock = self.open_file(&folder, "lock").context(attempt)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            result => result.context(attempt)?,
        }

        let socket = self.short_path(&folder, "sock");
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(socket).context(attempt)?;
        listener.set_nonblocking(true).context(attempt)?;
        Ok(Some(BoundEndpoint {
            listener,
            folder,
            endpoint: self.clone(),
            socket_inode: self.socket_inode(),
            _lock: lock,
        }))
    }

    pub fn open_log(&self, bound: &BoundEndpoint) -> Result<File> {
        self.open_file(&bound.folder, "log")
            .context(|| format!("cannot write {}", self.log_path().display()))
    }

    /// A link can have been planted while the folder was open to others.
    fn open_file(&self, folder: &File, extension: &str) -> io::Result<File> {
        let path = self.short_path(folder, extension);
        if fs::symlink_metadata(&path).is_ok_and(|file| !file.is_file() || file.uid() != geteuid().as_raw()) {
            fs::remove_file(&path)?;
        }
        regular_file::open_with(&path, File::options().append(true).create(true).mode(0o600))
    }

    fn socket_inode(&self) -> Option<u64> {
        self.socket_path().symlink_metadata().ok().map(|socket| socket.ino())
    }

    /// A path through the open folder is short enough for a socket address, and cannot be swapped after the check.
    fn short_path(&self, folder: &File, extension: &str) -> PathBuf {
        path_for_this_process(folder.as_fd()).join(format!("{}.{extension}", self.key))
    }

    fn open_folder(&self) -> Result<Option<File>> {
        let attempt = || {
            let folder = self.folder.display();
            format!("{folder} must be a real folder of your own; remove it, or set RUSHD_RUNTIME_DIR")
        };
        let folder = match regular_file::open_real_folder(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.context(attempt)?,
        };

        let metadata = folder.metadata().context(attempt)?;
        if metadata.uid() != geteuid().as_raw() {
            bail!("{}: it belongs to user {}", attempt(), metadata.uid());
        }
        if metadata.mode() & 0o777 != 0o700 {
            folder.set_permissions(Permissions::from_mode(0o700)).context(attempt)?;
        }
        Ok(Some(folder))
    }
}

fn folder_of_this_user(runtime_folder: &Path) -> PathBuf {
    runtime_folder.join(format!("rushd-{}", geteuid()))
}

/// The peer's process id, or 0 in another PID namespace. Any other user is refused, root too.
pub fn trusted_peer(socket: &impl AsFd) -> io::Result<u32> {
    let peer = getsockopt(socket, PeerCredentials)?;
    if peer.uid() != geteuid().as_raw() {
        return Err(io::Error::other(format!(
            "the other end belongs to user {}",
            peer.uid()
        )));
    }
    Ok(peer.pid() as u32)
}
