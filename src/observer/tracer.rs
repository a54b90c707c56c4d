//! The tracer's process: it serves the stops of a script's processes until the last has gone, and sends the trace.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use super::message::ObserverMessage;
use super::recorder::Recorder;
use super::trace::TraceGap;
use crate::base::{Context, Result, bail};
use crate::platform::tracing::{self, Call, Stop, Tracee};

/// A process may close its output, which can complete the script, a moment before it exits.
const EXIT_WAIT: Duration = Duration::from_millis(100);

const SEND_BUFFER_BYTES: usize = 64 * 1024;

/// `None` once the trace is sent.
type SharedTracer = Mutex<Option<Tracer>>;

struct Tracer {
    daemon: UnixStream,
    recorder: Recorder,
    threads: BTreeSet<Tracee>,
    has_program_started: bool,
}

/// An error means that the script has not started. Our exit then ends the launcher.
pub fn tracer_main(launcher_pid: u32, mut launcher: UnixStream, daemon: &UnixStream) -> Result<()> {
    // Until the launcher has reported our pid, the daemon can find us only in the script's group.
    launcher.read_exact(&mut [0]).context(|| "the launcher has ended")?;
    tracing::detach(c"rushd-observer").context(|| "the tracer cannot detach")?;
    let shared = start_recording(daemon).context(|| "the tracer cannot be set up")?;

    if let Err(error) = Tracee::seize(launcher_pid) {
        // Before the launcher hears of it, and gives a vaguer reason.
        ObserverMessage::Unavailable(format!("ptrace is not allowed: {error}")).send(daemon);
        return Ok(());
    }
    let _ = launcher.write_all(&[0]);
    drop(launcher);

    while let Some((tracee, stop)) = tracing::wait_for_stop() {
        match &mut *lock(&shared) {
            Some(recording) => recording.serve(tracee, stop)?,
            None => tracee.resume(stop),
        }
    }
    send_trace(&shared);
    Ok(())
}

/// The wait for a stop cannot watch a socket too, so a second thread does.
fn start_recording(daemon: &UnixStream) -> io::Result<Arc<SharedTracer>> {
    let shared = Arc::new(Mutex::new(Some(Tracer {
        daemon: daemon.try_clone()?,
        recorder: Recorder::new(),
        threads: BTreeSet::new(),
        has_program_started: false,
    })));
    let mut daemon = daemon.try_clone()?;
    let recording = shared.clone();
    thread::Builder::new().spawn(move || {
        // It ends when the script is complete, or the daemon has died.
        let _ = daemon.read_to_end(&mut Vec::new());
        thread::sleep(EXIT_WAIT);
        send_trace(&recording);
    })?;
    Ok(shared)
}

fn send_trace(shared: &SharedTracer) {
    // The lock keeps the other thread from ending the process meanwhile.
    let mut locked = lock(shared);
    if let Some(recording) = locked.take() {
        recording.send();
    }
}

fn lock(shared: &SharedTracer) -> MutexGuard<'_, Option<Tracer>> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracer {
    fn serve(&mut self, tracee: Tracee, stop: Stop) -> Result<()> {
        match stop {
            Stop::CallStart => {
                let call = self.read_call(tracee)?;
                if self.recorder.start_call(tracee, call) {
                    tracee.resume_until_call_end();
                    return Ok(());
                }
            }
            Stop::CallEnd => self.recorder.end_call(tracee, tracee.call_result()),
            Stop::Executed { former } => {
                self.forget(former);
                self.threads.insert(tracee);
                if !self.has_program_started {
                    self.has_program_started = true;
                    ObserverMessage::ProgramStarted.send(&self.daemon);
                }
            }
            Stop::Forked(child) => {
                self.threads.insert(child);
            }
            Stop::Ready => {
                self.threads.insert(tracee);
            }
            Stop::Gone => self.forget(tracee),
            Stop::Signal(_) | Stop::Suspended => {}
        }
        tracee.resume(stop);
        Ok(())
    }

    fn read_call(&self, tracee: Tracee) -> Result<Call> {
        match tracee.call() {
            Ok(call) => Ok(call),
            Err(name) if self.has_program_started => Ok(Call::Unreadable(name)),
            Err(_) => bail!("the calls of a process cannot be read, which takes Linux 5.3 and process_vm_readv"),
        }
    }

    fn forget(&mut self, tracee: Tracee) {
        self.threads.remove(&tracee);
        self.recorder.end_call(tracee, None);
    }

    fn send(self) {
        let mut trace = self.recorder.finish();
        if let Some(alive) = self.threads.iter().find(|thread| !thread.is_exiting()) {
            let program = alive.program();
            trace.opaque.get_or_insert(TraceGap::StillRunning { program });
        }

        let mut buffer = BufWriter::with_capacity(SEND_BUFFER_BYTES, &self.daemon);
        for path in trace.paths {
            ObserverMessage::Path(path).send(&mut buffer);
        }
        let end = ObserverMessage::End {
            opaque: trace.opaque,
            opened_terminal: trace.opened_terminal,
            hindered: trace.hindered,
        };
        end.send(&mut buffer);
        let _ = buffer.flush();
        let _ = self.daemon.shutdown(Shutdown::Both);
    }
}
