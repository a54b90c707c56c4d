//! `rushx` beside a bare shell and native `rushx`.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use crate::contender::Tool;
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Report, print_case};
use crate::support::{Builder, Launch, Workspace};
use crate::timing::{Samples, in_turn, milliseconds_since, silent, time_success, time_together};
use crate::workload::{self, Workload};

const FLOOD_BYTES: usize = 1 << 30;
/// Each native `rushx` is a Node process of over 100 MiB.
const NATIVE_CLIENTS_MAX: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Runner {
    Shell,
    Rushd,
    Native,
}

/// A script's name and text.
type Script = (&'static str, &'static str);

const NOTHING: Script = ("nothing", "true");
const PAUSE: Script = ("pause", "sleep 1");
const FLOOD: Script = ("flood", "head -c 1073741824 /dev/zero");

impl Runner {
    fn name(self) -> &'static str {
        match self {
            Self::Shell => "sh -c",
            Self::Rushd => "rushd",
            Self::Native => "native rushx",
        }
    }

    fn command(self, workspace: &Workspace, (name, text): Script) -> Command {
        let mut command = match self {
            Self::Shell => workspace.command("/bin/sh"),
            Self::Rushd => workspace.client("rushx"),
            Self::Native => workspace.native_rushx(""),
        };
        command.args(if self == Self::Shell {
            ["-c", text]
        } else {
            ["-q", name]
        });
        command.current_dir(workspace.path(workload::name(0)));
        command
    }
}

fn prepare(options: &Options) -> (Workload, Vec<Runner>) {
    let size = options.main_size();
    let workload = Workload::new(size, |builder| {
        let add = |builder: Builder, (name, text)| builder.script(&workload::name(0), name, text);
        [NOTHING, PAUSE, FLOOD].into_iter().fold(builder, add)
    });
    // The script has no effect to check, but without `-q` it is announced. This also starts the daemon.
    let mut announced = workload.workspace.client("rushx nothing");
    announced
        .current_dir(workload.workspace.path(workload::name(0)))
        .run()
        .success()
        .stdout_has("> \"true\"");
    let native = Tool::Rush { cache: false }
        .program(options, size)
        .map(|_| Runner::Native);
    (
        workload,
        [Runner::Shell, Runner::Rushd].into_iter().chain(native).collect(),
    )
}

pub fn run(options: &Options, report: &mut Report) {
    println!("\n== Scripts among {} projects", options.main_size());
    let (workload, runners) = prepare(options);
    let workspace = &workload.workspace;
    let mut case = |title: &str, repetitions: &[usize], limit, sample: &dyn Fn(Runner) -> f64| {
        let runners = &runners[..runners.len().min(repetitions.len())];
        let samples = in_turn(&repetitions[..runners.len()], |index| sample(runners[index]));
        print_case(
            title,
            &runners.iter().map(|runner| runner.name()).collect::<Vec<_>>(),
            &samples,
        );
        let ratio = samples[1].median() / samples[0].median();
        report.target(
            &format!("{title}: times the time of a bare shell"),
            Some(ratio),
            AtMost(limit),
            true,
        );
    };

    case("rushx of `true`", &[501, 501, 5], 3.5, &|runner| {
        time_success(&mut silent(runner.command(workspace, NOTHING)))
    });
    case("64 concurrent rushx of `sleep 1`", &[5, 5], 1.15, &|runner| {
        let milliseconds = time_together(&mut [(); 64].map(|()| silent(runner.command(workspace, PAUSE))));
        assert!(milliseconds >= 1000.0, "{} did not sleep", runner.name());
        milliseconds
    });
    case("1 GiB through rushx", &[5, 5, 1], 3.0, &|runner| {
        time_flood(runner.command(workspace, FLOOD))
    });
}

fn time_flood(mut command: Command) -> f64 {
    let mut buffer = vec![0; 1 << 20];
    let start = Instant::now();
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut stdout = child.stdout.take().unwrap();
    let bytes: usize = std::iter::repeat_with(|| stdout.read(&mut buffer).unwrap())
        .take_while(|&read| read > 0)
        .sum();
    let status = child.wait().unwrap();
    let milliseconds = milliseconds_since(start);
    assert!(
        status.success() && bytes == FLOOD_BYTES,
        "{command:?}: {status}, {bytes} bytes"
    );
    milliseconds
}

pub fn run_latency(options: &Options) {
    println!("\n== Latency of rushx of `true` among {} projects", options.main_size());
    let (workload, runners) = prepare(options);
    let workspace = &workload.workspace;
    let print_latencies = || {
        for clients in [1, 8, 64, 256] {
            for &runner in runners
                .iter()
                .filter(|&&runner| runner != Runner::Native || clients <= NATIVE_CLIENTS_MAX)
            {
                let samples = latencies(workspace, runner, clients);
                let (name, p50, p99, count) =
                    (runner.name(), samples.median(), samples.percentile(99), samples.count());
                println!("  {clients:>3} clients  {name:<14}p50 {p50:>9.2} ms  p99 {p99:>9.2} ms  {count:>4} runs");
            }
        }
    };
    println!("\nIdle");
    print_latencies();

    println!("\nDuring a build");
    thread::scope(|scope| {
        let measuring = scope.spawn(|| {
            workspace.wait_for_state("executing");
            print_latencies();
        });
        while !measuring.is_finished() {
            time_success(&mut silent(workspace.client("rebuild")));
        }
    });
}

/// Each client starts its next script as soon as the last has ended.
fn latencies(workspace: &Workspace, runner: Runner, clients: usize) -> Samples {
    let runs_each = if runner == Runner::Native {
        NATIVE_CLIENTS_MAX
    } else {
        1024
    } / clients;
    let barrier = Barrier::new(clients);
    let client = || {
        let mut command = silent(runner.command(workspace, NOTHING));
        barrier.wait();
        (0..runs_each).map(|_| time_success(&mut command)).collect::<Vec<_>>()
    };
    Samples::new(thread::scope(|scope| {
        let threads: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    }))
}
