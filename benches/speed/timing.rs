//! Times whole processes. Only the spawn and the wait are between the two readings of the clock.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;
use std::{fmt, thread};

pub fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}

pub fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// Times a command that must succeed, and returns what it printed. That goes to a file, so no reader competes.
pub fn time_with_output(command: &mut Command, log: &Path) -> (f64, String) {
    let file = File::create(log).unwrap();
    command.stdin(Stdio::null());
    command.stdout(file.try_clone().unwrap()).stderr(file);
    let (milliseconds, status) = time(command);

    let output = fs::read_to_string(log).unwrap();
    assert!(status.success(), "{command:?}: {status}\n{output}");
    (milliseconds, output)
}

/// Gives the command an empty stdin and discards its output.
pub fn silent(mut command: Command) -> Command {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

pub fn time(command: &mut Command) -> (f64, ExitStatus) {
    let start = Instant::now();
    let status = command.status().unwrap();
    (milliseconds_since(start), status)
}

/// Times a command that must succeed.
pub fn time_success(command: &mut Command) -> f64 {
    let (milliseconds, status) = time(command);
    assert!(status.success(), "{command:?}: {status}");
    milliseconds
}

/// From the first start to the last exit. All must succeed.
pub fn time_together(commands: &mut [Command]) -> f64 {
    let start = Instant::now();
    let mut children = Vec::new();
    for command in commands.iter_mut() {
        children.push(command.spawn().unwrap());
    }
    let mut statuses = Vec::new();
    for mut child in children {
        statuses.push(child.wait().unwrap());
    }
    let milliseconds = milliseconds_since(start);
    assert!(
        statuses.iter().all(ExitStatus::success),
        "{:?}: {statuses:?}",
        commands[0]
    );
    milliseconds
}

/// Takes samples of several subjects in turn, so that a change in the machine's load touches all alike.
pub fn in_turn(repetitions: &[usize], mut sample: impl FnMut(usize) -> f64) -> Vec<Samples> {
    let mut values = vec![Vec::new(); repetitions.len()];
    let rounds = *repetitions.iter().max().unwrap();
    for round in 0..rounds {
        for (subject, count) in repetitions.iter().enumerate() {
            // A subject with few repetitions has them spread over the rounds.
            if values[subject].len() * rounds <= round * count {
                values[subject].push(sample(subject));
            }
        }
    }
    values.into_iter().map(Samples::new).collect()
}

/// Milliseconds, sorted.
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn new(mut values: Vec<f64>) -> Self {
        assert!(!values.is_empty(), "nothing was measured");
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.count() * percent).div_ceil(100) - 1]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quartiles = format!("{:.2} to {:.2}", self.percentile(25), self.percentile(75));
        write!(
            formatter,
            "{:>10.2} ms  {quartiles:>22}  {:>4} runs",
            self.median(),
            self.count()
        )
    }
}
