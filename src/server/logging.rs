//! Writes the daemon's log, which is its stderr, and keeps the file small.

use std::fs::File;
use std::io::{self, Write};
use std::time::SystemTime;

use crate::protocol::wording::printable;

/// The file starts afresh at this size.
const LOG_BYTES_MAX: u64 = 1024 * 1024;

struct BoundedFile(File);

impl Write for BoundedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let kept = &bytes[..bytes.len().min(LOG_BYTES_MAX as usize)];
        if self.0.metadata()?.len() + kept.len() as u64 > LOG_BYTES_MAX {
            self.0.set_len(0)?;
        }
        match self.0.write_all(kept) {
            // `ulimit -f` is lower than our own limit.
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                self.0.set_len(0)?;
                self.0.write_all(kept)?;
            }
            written => written?,
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// With a file, stderr moves there, so that a crash leaves its message too.
pub fn start(file: Option<File>) -> io::Result<()> {
    let mut logger = env_logger::Builder::from_env(env_logger::Env::new().filter_or("RUSHD_LOG", "info"));
    logger.format(|out, record| {
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        writeln!(
            out,
            "{time} {:5} {}",
            record.level(),
            printable(&record.args().to_string())
        )
    });
    if let Some(file) = file {
        nix::unistd::dup2_stderr(&file)?;
        logger.target(env_logger::Target::Pipe(Box::new(BoundedFile(file))));
    }
    logger.try_init().map_err(io::Error::other)
}
