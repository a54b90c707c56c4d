//! Starts and follows a single transfer, with a worker for Rush's own providers and the plugin host for any other.

use std::path::PathBuf;
use std::task::{Poll, ready};

use crate::base::{Environment, Result, Umask, error};
use crate::cache::{PluginDownload, RemoteCache, RemoteCacheError, entry_path};
use crate::helpers::{Helpers, PendingJob, PluginHost, PluginTransfer, Transfer, TransferJob};
use crate::plan::BuildContext;
use crate::workspace::{CacheConfiguration, CacheProvider};

/// Whether the entry has arrived.
pub type TransferResult = Result<bool, RemoteCacheError>;

#[derive(Clone)]
pub struct RemoteStore {
    provider: StoreProvider,
    cache_folder: PathBuf,
    umask: Umask,
    pub may_write: bool,
}

#[derive(Clone)]
enum StoreProvider {
    /// An error if its address or credential is unusable.
    Own(Result<Box<RemoteCache>>),
    Plugin(PluginHost, Environment),
}

pub enum ActiveTransfer {
    Worker(PendingJob<TransferResult>),
    Plugin(PluginTransfer),
}

impl RemoteStore {
    /// `None` for a cache that is only local.
    pub fn new(cache: &CacheConfiguration, context: &BuildContext) -> Option<Self> {
        let mut may_write = cache.remote_write_allowed;
        let provider = if let CacheProvider::Plugin(_) = cache.provider {
            let host = context.plugin_host.clone()?;
            may_write &= host.may_write_cache();
            StoreProvider::Plugin(host, context.environment().clone())
        } else {
            StoreProvider::Own(
                RemoteCache::new(cache, context.environment())
                    .transpose()?
                    .map(Box::new),
            )
        };
        Some(Self {
            provider,
            cache_folder: cache.folder.clone(),
            umask: context.umask(),
            may_write,
        })
    }

    pub fn is_usable(&self) -> bool {
        !matches!(self.provider, StoreProvider::Own(Err(_)))
    }

    /// A plugin's provider is given only Rush's own ids, since some read the local cache's file of that name.
    pub fn accepts(&self, transfer: &Transfer) -> bool {
        matches!(self.provider, StoreProvider::Own(_))
            || matches!(transfer, Transfer::Download(_) | Transfer::Upload(_))
    }

    /// For a transfer that it accepts.
    pub fn start(&self, transfer: Transfer, helpers: &mut Helpers) -> Result<ActiveTransfer, RemoteCacheError> {
        let cache_folder = self.cache_folder.clone();
        let umask = self.umask;
        match (&self.provider, transfer) {
            (StoreProvider::Own(remote), transfer) => {
                let job = TransferJob {
                    transfer,
                    remote: *remote.clone().map_err(RemoteCacheError::Unavailable)?,
                    cache_folder,
                    umask,
                };
                Ok(ActiveTransfer::Worker(helpers.transfer_entry(job)))
            }
            (StoreProvider::Plugin(host, environment), Transfer::Download(id)) => {
                let download = PluginDownload {
                    id,
                    cache_folder,
                    environment: environment.clone(),
                    umask,
                };
                Ok(ActiveTransfer::Plugin(PluginTransfer::download(
                    host.clone(),
                    download,
                    helpers,
                )))
            }
            (StoreProvider::Plugin(host, _), Transfer::Upload(id)) => {
                let file = entry_path(&cache_folder, &id).map_err(RemoteCacheError::Entry)?;
                Ok(ActiveTransfer::Plugin(PluginTransfer::upload(host.clone(), &id, &file)))
            }
            (StoreProvider::Plugin(..), _) => Err(RemoteCacheError::ByObservation(error!("a plugin takes none"))),
        }
    }
}

impl ActiveTransfer {
    pub fn poll(&mut self, helpers: &mut Helpers) -> Poll<TransferResult> {
        match self {
            Self::Worker(job) => Poll::Ready(ready!(job.poll_reply(helpers)).map_err(RemoteCacheError::Entry)?),
            Self::Plugin(transfer) => transfer.poll(helpers),
        }
    }

    pub fn cancel(self, helpers: &mut Helpers) {
        match self {
            Self::Worker(job) => job.cancel(helpers),
            Self::Plugin(transfer) => transfer.cancel(helpers),
        }
    }
}
