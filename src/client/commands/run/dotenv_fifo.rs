//! Reads each `.env` that is a FIFO. That can wait for a password manager, and may work only once, so the daemon cannot.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::RushInvocation;
use crate::base::{Context, Environment, Result};
use crate::client::render::json_event::JsonEvent;
use crate::workspace::{dotenv_fifos, parse_dotenv};

const NOTICE_DELAY: Duration = Duration::from_secs(3);

/// Half of a frame, and more than the kernel usually lets a program have in variables.
const FIFO_BYTES_MAX: u64 = 8 << 20;

impl RushInvocation<'_> {
    pub(super) fn read_dotenv_fifos(&mut self) -> Result<()> {
        for fifo in dotenv_fifos(self.root.as_deref(), &self.environment) {
            let text = self
                .read_with_notice(&fifo)
                .context(|| format!("Cannot read {}", fifo.display()))?;
            let path = fifo.to_string_lossy().into_owned();
            self.fifo_variables.insert(path, Environment(parse_dotenv(&text)));
        }
        Ok(())
    }

    fn read_with_notice(&mut self, fifo: &Path) -> io::Result<String> {
        let (sender, receiver) = mpsc::channel();
        let path = fifo.to_owned();
        let reader = thread::Builder::new().spawn(move || {
            let text = read_fifo(&path);
            let _ = sender.send(());
            text
        })?;

        if receiver.recv_timeout(NOTICE_DELAY).is_err() {
            let message = format!("waiting for a program to write to {}, which is a FIFO", fifo.display());
            self.print_notice(&message, &JsonEvent::Notice { message: &message });
        }
        reader.join().map_err(|_| io::Error::other("its reader failed"))?
    }
}

fn read_fifo(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FIFO_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > FIFO_BYTES_MAX {
        let limit = FIFO_BYTES_MAX >> 20;
        return Err(io::Error::other(format!("it is larger than the limit of {limit} MiB")));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
