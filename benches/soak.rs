//! 32 clients mix builds, scripts, edits, cancels and kills against one workspace, and nothing may go wrong or pile up.
//!
//! `cargo bench --bench soak -- [SECONDS]`. The daemon is killed throughout the first half. The second half belongs to
//! one daemon, so that its memory can be compared.

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use support::inspection::{self, eventually, wait_for_death};
use support::{Launch, Output, Random, Workspace};

const CLIENT_COUNT: u64 = 32;
const DEFAULT_SECONDS: u64 = 600;
const MEMORY_GROWTH_PERCENT_MAX: u64 = 10;

/// Each project, and its dependencies.
const PROJECTS: [(&str, &[&str]); 6] = [
    ("lib", &[]),
    ("docs", &[]),
    ("ui", &["lib"]),
    ("api", &["lib"]),
    ("app", &["ui", "api"]),
    ("cli", &["api"]),
];

struct Soak {
    workspace: Workspace,
    /// The number that each project's source holds. It only grows.
    versions: Mutex<BTreeMap<&'static str, u64>>,
    /// Odd while the daemon is being killed.
    kill_marks: AtomicUsize,
    tally: Mutex<BTreeMap<&'static str, usize>>,
    is_over: AtomicBool,
}

fn main() {
    let seconds = std::env::args().skip(1).find(|argument| argument != "--bench");
    let seconds = seconds.map_or(DEFAULT_SECONDS, |text| text.parse().expect("a number of seconds"));
    // After a shell's `&`, clients would inherit an ignored SIGINT and miss an early one. No handler is inherited.
    signal_hook::flag::register_conditional_default(Signal::SIGINT as i32, Arc::new(AtomicBool::new(true))).unwrap();
    let soak = Soak::new();
    soak.workspace.run("build").success();
    let idle_descriptors = soak.descriptors_when_idle();

    let memory = thread::scope(|scope| {
        for seed in 0..CLIENT_COUNT {
            let soak = &soak;
            scope.spawn(move || soak.be_a_client(Random::new(seed)));
        }
        let _ending = EndOnDrop(&soak.is_over);
        let half = Duration::from_secs(seconds) / 2;
        soak.kill_daemons(half);
        soak.sample_memory(half)
    });

    for (what, count) in soak.tally.lock().unwrap().iter() {
        println!("{count:8} {what}");
    }
    soak.check_what_is_left(&idle_descriptors);
    // The first two fifths are for a new daemon to meet every kind of request.
    let [early, late] = [2, 4].map(|fifth| median(&memory[memory.len() * fifth / 5..memory.len() * (fifth + 1) / 5]));
    println!("The daemon's own memory went from {early} KiB to {late} KiB.");
    assert!(late * 100 <= early * (100 + MEMORY_GROWTH_PERCENT_MAX), "memory grows");
    println!("No wrong result, hang, zombie, leaked descriptor or leftover lock in {seconds} s.");
}

impl Soak {
    fn new() -> Self {
        let graph = PROJECTS
            .map(|(name, dependencies)| format!("{name} -> {}", dependencies.join(" ")))
            .join(",");
        let mut builder = Workspace::builder(&graph)
            .declare_outputs()
            .scripts("echo", "cat; exit 3");
        for (name, dependencies) in PROJECTS {
            let inputs: String = dependencies.iter().map(|name| format!(" ../{name}/dist/out")).collect();
            // The lock fails a run that overlaps another of the same project.
            let compile = format!("cat src/main.txt{inputs} >dist/new && sleep 0.02 && mv dist/new dist/out");
            let script = format!("mkdir -p dist && flock -n .rush/running -c '{compile}'");
            builder = builder
                .script(name, "build", &script)
                .file(&format!("{name}/src/main.txt"), &format!("{name} 0\n"));
        }
        // A script outlives a daemon that is killed in the moment of its start, but only until it writes.
        let serve = "while echo ready; do sleep 5; done";
        Self {
            workspace: builder.scripts("serve", serve).create(),
            versions: Mutex::new(PROJECTS.iter().map(|&(name, _)| (name, 0)).collect()),
            kill_marks: AtomicUsize::new(0),
            tally: Mutex::default(),
            is_over: AtomicBool::new(false),
        }
    }

    fn count(&self, what: &'static str) {
        *self.tally.lock().unwrap().entry(what).or_default() += 1;
    }

    fn be_a_client(&self, mut random: Random) {
        let _ending = EndOnDrop(&self.is_over);
        while !self.is_over.load(SeqCst) {
            let project = random.pick(&PROJECTS).0;
            match random.range(0..100) {
                0..35 => self.build("build", project),
                35..36 => self.build("rebuild", project),
                36..60 => self.echo(project, &random.next_u64().to_string().repeat(random.range(1..1000))),
                60..75 => self.edit(project),
                75..90 => self.interrupt(&format!("build --to {project}"), &mut random),
                _ => self.interrupt(&format!("-C {project} rushx serve"), &mut random),
            }
            pause(&mut random, 1000);
        }
    }

    /// `None` if the daemon was killed under the command, and the client said so.
    fn unless_lost(&self, run: impl FnOnce() -> Output) -> Option<Output> {
        let marks = self.kill_marks.load(SeqCst);
        let output = run();
        let was_killed = marks % 2 == 1 || marks != self.kill_marks.load(SeqCst);
        if was_killed && output.code() == 1 && output.stderr.contains("ended in the middle of this command") {
            self.count("commands that lost their daemon");
            return None;
        }
        Some(output.lacks("without the daemon"))
    }

    /// The output must hold every edit that was made before the build was asked for.
    fn build(&self, command: &str, project: &str) {
        let versions = self.versions.lock().unwrap().clone();
        let Some(output) = self.unless_lost(|| self.workspace.run(&format!("{command} --to {project}"))) else {
            return;
        };
        let output = output.success();
        let built = self.workspace.read(format!("{project}/dist/out"));
        let lines: Vec<_> = built.lines().map(|line| line.split_once(' ').unwrap()).collect();
        assert_eq!(
            lines.iter().map(|line| line.0).collect::<Vec<_>>(),
            ingredients(project),
            "{output}"
        );
        for (name, version) in lines {
            assert!(
                version.parse::<u64>().unwrap() >= versions[name],
                "stale: {built:?} after {versions:?}: {output}"
            );
        }
        self.count("builds");
    }

    fn echo(&self, project: &str, input: &str) {
        let run = || {
            let mut script = self
                .workspace
                .client(&format!("-C {project} rushx -q echo"))
                .start_with_input();
            script.write(input);
            script.finish()
        };
        let Some(output) = self.unless_lost(run) else { return };
        assert!(output.exits(3).stdout == input, "a script's output is not its input");
        self.count("scripts");
    }

    fn edit(&self, project: &'static str) {
        let mut versions = self.versions.lock().unwrap();
        let version = versions.entry(project).and_modify(|version| *version += 1).or_default();
        let draft = self.workspace.base().join("draft");
        fs::write(&draft, format!("{project} {version}\n")).unwrap();
        fs::rename(draft, self.workspace.path(format!("{project}/src/main.txt"))).unwrap();
        self.count("edits");
    }

    fn interrupt(&self, arguments: &str, random: &mut Random) {
        let signal = *random.pick(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL]);
        let run = || {
            let client = self.workspace.start(arguments);
            pause(random, 300);
            client.signal(signal);
            client.finish()
        };
        let Some(output) = self.unless_lost(run) else { return };
        assert!(
            output.code() == 128 + signal as i32 || (output.code() == 0 && arguments.starts_with("build")),
            "{output}"
        );
        self.count(if signal == Signal::SIGKILL {
            "killed clients"
        } else {
            "cancels"
        });
    }

    fn kill_daemons(&self, time: Duration) {
        let (end, mut random) = (Instant::now() + time, Random::new(CLIENT_COUNT));
        while Instant::now() < end && !self.is_over.load(SeqCst) {
            pause(&mut random, 6000);
            self.workspace.run("daemon start").success();
            let daemon = self.workspace.daemon_pid();
            self.kill_marks.fetch_add(1, SeqCst);
            kill(daemon, Signal::SIGKILL).unwrap();
            wait_for_death(daemon);
            self.kill_marks.fetch_add(1, SeqCst);
            self.count("killed daemons");
        }
    }

    fn sample_memory(&self, time: Duration) -> Vec<u64> {
        self.workspace.run("daemon start").success();
        let daemon = self.workspace.daemon_pid();
        let samples = (0..100).take_while(|_| !self.is_over.load(SeqCst)).map(|_| {
            thread::sleep(time / 100);
            inspection::own_memory_kib(daemon)
        });
        samples.collect()
    }

    fn descriptors_when_idle(&self) -> Vec<String> {
        let daemon = self.workspace.daemon_pid();
        eventually("the daemon has no child", || inspection::children(daemon).is_empty());
        inspection::descriptors(daemon)
    }

    fn check_what_is_left(&self, idle_descriptors: &[String]) {
        PROJECTS.iter().for_each(|(project, _)| self.build("build", project));
        self.workspace.run("build").success().stdout_has("nothing to do");
        eventually("no descriptor is leaked", || {
            self.descriptors_when_idle().len() <= idle_descriptors.len()
        });
        assert_eq!(inspection::lock_files(self.workspace.root()), [""; 0]);
        self.workspace.run("daemon stop").success();
        assert_eq!(inspection::engines(self.workspace.base()), []);
        assert_eq!(inspection::working_below(self.workspace.base()), []);
    }
}

/// One thread's failure ends the others.
struct EndOnDrop<'a>(&'a AtomicBool);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// The projects whose sources are in that project's output, in order.
fn ingredients(project: &str) -> Vec<&'static str> {
    let (name, dependencies) = PROJECTS.into_iter().find(|(name, _)| *name == project).unwrap();
    std::iter::once(name)
        .chain(dependencies.iter().flat_map(|name| ingredients(name)))
        .collect()
}

fn pause(random: &mut Random, milliseconds_max: usize) {
    thread::sleep(Duration::from_millis(random.range(0..milliseconds_max) as u64));
}

fn median(samples: &[u64]) -> u64 {
    let mut samples = samples.to_vec();
    samples.sort_unstable();
    samples[samples.len() / 2]
}
