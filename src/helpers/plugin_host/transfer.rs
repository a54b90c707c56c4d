//! Moves one entry between the local cache and a plugin's provider.

use std::path::{Path, PathBuf};
use std::task::{Poll, ready};

use serde_json::json;

use super::conversation::PluginCall;
use super::host::PluginHost;
use crate::base::Result;
use crate::cache::{PluginDownload, RemoteCacheError};
use crate::helpers::job::{Job, parse_reply};
use crate::helpers::table::{HelperId, Helpers};

/// It must be polled until it is ready, or cancelled.
pub struct PluginTransfer {
    host: PluginHost,
    stage: TransferStage,
}

/// For a download, a worker names a file, the provider fills it, and the worker checks it and gives it its place.
enum TransferStage {
    AwaitingPath { worker: HelperId, id: String },
    Downloading { worker: HelperId, call: PluginCall },
    Checking(HelperId),
    Uploading(PluginCall),
}

impl PluginTransfer {
    pub fn download(host: PluginHost, download: PluginDownload, helpers: &mut Helpers) -> Self {
        let id = download.id.clone();
        let worker = helpers.start_open_job(&Job::PluginDownload(download));
        let stage = TransferStage::AwaitingPath { worker, id };
        Self { host, stage }
    }

    pub fn upload(host: PluginHost, id: &str, file: &Path) -> Self {
        let call = host.call("upload", json!({ "id": id, "file": file.to_string_lossy() }));
        let stage = TransferStage::Uploading(call);
        Self { host, stage }
    }

    /// Whether the entry has arrived.
    pub fn poll(&mut self, helpers: &mut Helpers) -> Poll<Result<bool, RemoteCacheError>> {
        let result = ready!(self.poll_stages(helpers));
        Poll::Ready(result.map_err(|error| {
            if self.host.has_failed() {
                RemoteCacheError::Unavailable(error)
            } else {
                RemoteCacheError::Entry(error)
            }
        }))
    }

    fn poll_stages(&mut self, helpers: &mut Helpers) -> Poll<Result<bool>> {
        loop {
            self.stage = match self.stage {
                TransferStage::AwaitingPath { worker, ref id } => {
                    if helpers.has_exited(worker) {
                        return helpers.poll_last_reply(worker);
                    }
                    let Some(line) = helpers.take_line(worker) else {
                        return Poll::Pending;
                    };
                    let file: PathBuf = parse_reply(&line).inspect_err(|_| helpers.cancel(worker))?;
                    let call = self
                        .host
                        .call("download", json!({ "id": id, "file": file.to_string_lossy() }));
                    TransferStage::Downloading { worker, call }
                }
                TransferStage::Downloading { worker, call } => {
                    // The worker removes its file after an error too, and then replies with that error.
                    let answer: Result<bool> = ready!(self.host.poll_reply(call));
                    helpers.send_message(worker, &answer);
                    TransferStage::Checking(worker)
                }
                TransferStage::Checking(worker) => return helpers.poll_last_reply(worker),
                TransferStage::Uploading(call) => return self.host.poll_reply(call),
            };
        }
    }

    pub fn cancel(self, helpers: &mut Helpers) {
        match self.stage {
            TransferStage::AwaitingPath { worker, .. } | TransferStage::Checking(worker) => helpers.cancel(worker),
            TransferStage::Downloading { worker, call } => {
                self.host.abandon(call);
                helpers.cancel(worker);
            }
            TransferStage::Uploading(call) => self.host.abandon(call),
        }
    }
}
