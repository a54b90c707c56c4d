//! Times `rushx` beside a bare shell and native `rushx`.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Report, SpeedTarget, print_case};
use crate::support::{Launch, Workspace};
use crate::timing::{Samples, in_turn, milliseconds_since, silent, time_success, time_together};
use crate::tool::Tool;
use crate::workload::{self, Workload};

const FLOOD_BYTES: usize = 1 << 30;
/// Each native `rushx` is a Node process of over 100 MiB.
const NATIVE_CLIENTS_MAX: usize = 8;
/// Divided among the clients of one measurement of latency.
const LATENCY_RUNS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Launcher {
    Shell,
    Rushd,
    Native,
}

/// A script's name and text.
type Script = (&'static str, &'static str);

const NOTHING: Script = ("nothing", "true");
const PAUSE: Script = ("pause", "sleep 1");
const FLOOD: Script = ("flood", "head -c 1073741824 /dev/zero");

impl Launcher {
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
        match self {
            Self::Shell => command.args(["-c", text]),
            Self::Rushd | Self::Native => command.args(["-q", name]),
        };
        command.current_dir(workspace.path(workload::name(0)));
        command
    }
}

fn prepare(options: &Options) -> (Workload, Vec<Launcher>) {
    let size = options.main_size();
    let workload = Workload::new(size, |mut builder| {
        for (name, text) in [NOTHING, PAUSE, FLOOD] {
            builder = builder.script(&workload::name(0), name, text);
        }
        builder
    });

    // The script has no effect to check, but without `-q` it is announced. This also starts the daemon.
    let mut announced = workload.workspace.client("rushx nothing");
    announced
        .current_dir(workload.workspace.path(workload::name(0)))
        .run()
        .success()
        .stdout_has("> \"true\"");

    let mut launchers = vec![Launcher::Shell, Launcher::Rushd];
    let native_rush = Tool::Rush { cache: false }.program(options, size);
    if native_rush.is_some() {
        launchers.push(Launcher::Native);
    }
    (workload, launchers)
}

/// One comparison of the launchers.
struct ScriptCase {
    title: &'static str,
    /// For the shell, rushd and native Rush. A launcher with no number here is left out.
    repetitions: &'static [usize],
    /// The target: rushd's time as a multiple of the shell's.
    ratio_max: f64,
    sample: fn(&Workspace, Launcher) -> f64,
}

const CASES: [ScriptCase; 3] = [
    ScriptCase {
        title: "rushx of `true`",
        repetitions: &[501, 501, 5],
        ratio_max: 3.5,
        sample: time_nothing,
    },
    ScriptCase {
        title: "64 concurrent rushx of `sleep 1`",
        repetitions: &[5, 5],
        ratio_max: 1.15,
        sample: time_pauses,
    },
    ScriptCase {
        title: "1 GiB through rushx",
        repetitions: &[5, 5, 1],
        ratio_max: 3.0,
        sample: time_flood,
    },
];

pub fn run(options: &Options, report: &mut Report) {
    println!("\n== Scripts among {} projects", options.main_size());
    let (workload, launchers) = prepare(options);

    for case in CASES {
        let launcher_count = launchers.len().min(case.repetitions.len());
        let samples = in_turn(&case.repetitions[..launcher_count], |index| {
            (case.sample)(&workload.workspace, launchers[index])
        });

        let names: Vec<_> = launchers[..launcher_count]
            .iter()
            .map(|launcher| launcher.name())
            .collect();
        print_case(case.title, &names, &samples);
        report.add(SpeedTarget {
            name: format!("{}: times the time of a bare shell", case.title),
            value: Some(samples[1].median() / samples[0].median()),
            bound: AtMost(case.ratio_max),
            is_at_stated_size: true,
        });
    }
}

fn time_nothing(workspace: &Workspace, launcher: Launcher) -> f64 {
    time_success(&mut silent(launcher.command(workspace, NOTHING)))
}

fn time_pauses(workspace: &Workspace, launcher: Launcher) -> f64 {
    let mut commands: Vec<_> = (0..64).map(|_| silent(launcher.command(workspace, PAUSE))).collect();
    let milliseconds = time_together(&mut commands);
    assert!(milliseconds >= 1000.0, "{} did not sleep", launcher.name());
    milliseconds
}

fn time_flood(workspace: &Workspace, launcher: Launcher) -> f64 {
    let mut command = launcher.command(workspace, FLOOD);
    let mut buffer = vec![0; 1 << 20];
    let start = Instant::now();
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut stdout = child.stdout.take().unwrap();
    let mut bytes = 0;
    loop {
        let count = stdout.read(&mut buffer).unwrap();
        if count == 0 {
            break;
        }
        bytes += count;
    }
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
    let (workload, launchers) = prepare(options);
    let workspace = &workload.workspace;

    println!("\nIdle");
    print_latencies(workspace, &launchers);

    println!("\nDuring a build");
    thread::scope(|scope| {
        let measuring = scope.spawn(|| {
            workspace.wait_for_state("executing");
            print_latencies(workspace, &launchers);
        });
        while !measuring.is_finished() {
            time_success(&mut silent(workspace.client("rebuild")));
        }
    });
}

fn print_latencies(workspace: &Workspace, launchers: &[Launcher]) {
    for clients in [1, 8, 64, 256] {
        for &launcher in launchers {
            if launcher == Launcher::Native && clients > NATIVE_CLIENTS_MAX {
                continue;
            }
            let samples = latencies(workspace, launcher, clients);
            let name = launcher.name();
            let p50 = samples.median();
            let p99 = samples.percentile(99);
            let count = samples.count();
            println!("  {clients:>3} clients  {name:<14}p50 {p50:>9.2} ms  p99 {p99:>9.2} ms  {count:>4} runs");
        }
    }
}

/// Each client starts its next script as soon as the last has ended.
fn latencies(workspace: &Workspace, launcher: Launcher, clients: usize) -> Samples {
    let total_runs = match launcher {
        Launcher::Native => NATIVE_CLIENTS_MAX,
        Launcher::Shell | Launcher::Rushd => LATENCY_RUNS,
    };
    let barrier = Barrier::new(clients);
    let run_client = || {
        let mut command = silent(launcher.command(workspace, NOTHING));
        let mut times = Vec::new();
        barrier.wait();
        for _ in 0..total_runs / clients {
            times.push(time_success(&mut command));
        }
        times
    };

    let mut times = Vec::new();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for _ in 0..clients {
            threads.push(scope.spawn(run_client));
        }
        for thread in threads {
            times.extend(thread.join().unwrap());
        }
    });
    Samples::new(times)
}
