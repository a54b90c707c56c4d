//! Runs 32 clients that mix builds, scripts, edits, cancels and kills, and checks that nothing goes wrong or piles up.
//!
//! `cargo bench --bench soak -- [SECONDS]`. The daemon is killed throughout the first half. The second half belongs to
//! one daemon, so that its memory can be compared. Scripts are observed, worktrees come and go, and the cache that they
//! share is so small that entries are evicted all the time.

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};
use support::inspection::{self, eventually, wait_for_death};
use support::{Launch, Output, Random, Workspace};

const CLIENT_COUNT: u64 = 32;
const DEFAULT_SECONDS: u64 = 600;
/// Room for some twenty entries.
const CACHE_MEGABYTES_MAX: u64 = 1;
const MEMORY_SAMPLE_COUNT: u32 = 100;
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
    /// Goes up before and after each kill, so it is odd while the daemon is being killed.
    kill_sequence: AtomicUsize,
    /// How often each kind of thing has happened.
    counts: Mutex<BTreeMap<&'static str, usize>>,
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
            scope.spawn(move || soak.run_client(Random::new(seed)));
        }
        scope.spawn(|| soak.use_worktrees());
        let _end_on_drop = EndOnDrop(&soak.is_over);
        let half = Duration::from_secs(seconds) / 2;
        soak.kill_daemons(half);
        soak.sample_memory(half)
    });

    for (what, count) in soak.counts.lock().unwrap().iter() {
        println!("{count:8} {what}");
    }
    soak.check_nothing_is_left(&idle_descriptors);
    check_memory_growth(&memory);
    println!("No wrong result, hang, zombie, leaked descriptor or leftover lock in {seconds} s.");
}

/// Compares the third fifth of the samples with the last. In the first two a new daemon meets every kind of request.
fn check_memory_growth(samples_kib: &[u64]) {
    let count = samples_kib.len();
    let early = median(&samples_kib[count * 2 / 5..count * 3 / 5]);
    let late = median(&samples_kib[count * 4 / 5..]);
    println!("The daemon's own memory went from {early} KiB to {late} KiB.");
    assert!(late * 100 <= early * (100 + MEMORY_GROWTH_PERCENT_MAX), "memory grows");
}

impl Soak {
    fn new() -> Self {
        let graph = PROJECTS
            .map(|(name, dependencies)| format!("{name} -> {}", dependencies.join(" ")))
            .join(",");
        let mut builder = Workspace::builder(&graph)
            .declare_outputs()
            .store_learned_outputs()
            .json(
                "common/config/rushd.json",
                json!({ "cacheMegabytesMax": CACHE_MEGABYTES_MAX }),
            )
            .scripts("echo", "cat; exit 3");
        for (name, dependencies) in PROJECTS {
            let inputs: String = dependencies.iter().map(|name| format!(" ../{name}/dist/out")).collect();
            // The lock fails a run that overlaps another of the same project.
            let compile = format!("cat src/main.txt{inputs} >dist/new && sleep 0.02 && mv dist/new dist/out");
            let compile = format!("{compile} && head -c 50000 /dev/zero >dist/padding");
            let script = format!("mkdir -p dist && flock -n package.json -c '{compile}'");
            builder = builder
                .script(name, "build", &script)
                .file(&format!("{name}/src/main.txt"), &format!("{name} 0\n"));
        }
        // A script outlives a daemon that is killed in the moment of its start, but only until it writes.
        let serve = "while echo ready; do sleep 5; done";
        Self {
            workspace: builder.scripts("serve", serve).create(),
            versions: Mutex::new(PROJECTS.iter().map(|&(name, _)| (name, 0)).collect()),
            kill_sequence: AtomicUsize::new(0),
            counts: Mutex::default(),
            is_over: AtomicBool::new(false),
        }
    }

    fn count(&self, what: &'static str) {
        *self.counts.lock().unwrap().entry(what).or_default() += 1;
    }

    fn run_client(&self, mut random: Random) {
        let _end_on_drop = EndOnDrop(&self.is_over);
        while !self.is_over.load(SeqCst) {
            let (project, _) = *random.pick(&PROJECTS);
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

    /// Each is of the sources as they are at that moment, some of which another checkout has built.
    fn use_worktrees(&self) {
        let _end_on_drop = EndOnDrop(&self.is_over);
        while !self.is_over.load(SeqCst) {
            let versions = self.versions.lock().unwrap().clone();
            let worktree = self.workspace.add_worktree("HEAD");
            for (project, version) in &versions {
                worktree.write(format!("{project}/src/main.txt"), format!("{project} {version}\n"));
            }
            let output = worktree.run("build").success();
            for (project, _) in PROJECTS {
                let lines = sources_in_output(project)
                    .into_iter()
                    .map(|name| format!("{name} {}\n", versions[name]));
                assert_eq!(
                    worktree.read(format!("{project}/dist/out")),
                    lines.collect::<String>(),
                    "{output}"
                );
            }
            self.count("worktrees");
            if output.stdout.contains("FROM CACHE") {
                self.count("worktrees that restored something");
            }
            drop(worktree);
            self.workspace.git("worktree prune");
        }
    }

    /// `None` if the daemon was killed under the command, and the client said so.
    fn run_unless_daemon_killed(&self, run: impl FnOnce() -> Output) -> Option<Output> {
        let sequence_before = self.kill_sequence.load(SeqCst);
        let output = run();
        let was_killed = sequence_before % 2 == 1 || sequence_before != self.kill_sequence.load(SeqCst);
        if was_killed && output.code() == 1 && output.stderr.contains("ended in the middle of this command") {
            self.count("commands that lost their daemon");
            return None;
        }
        Some(output.lacks("without the daemon"))
    }

    /// The output must hold every edit that was made before the build was asked for.
    fn build(&self, command: &str, project: &str) {
        let versions = self.versions.lock().unwrap().clone();
        let Some(output) = self.run_unless_daemon_killed(|| self.workspace.run(&format!("{command} --to {project}")))
        else {
            return;
        };
        let output = output.success();
        let built = self.workspace.read(format!("{project}/dist/out"));
        let lines: Vec<_> = built.lines().map(|line| line.split_once(' ').unwrap()).collect();
        assert_eq!(
            lines.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
            sources_in_output(project),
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
        let Some(output) = self.run_unless_daemon_killed(run) else {
            return;
        };
        assert!(output.exits(3).stdout == input, "a script's output is not its input");
        self.count("scripts");
    }

    fn edit(&self, project: &'static str) {
        let mut versions = self.versions.lock().unwrap();
        let version = versions.entry(project).or_default();
        *version += 1;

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
        let Some(output) = self.run_unless_daemon_killed(run) else {
            return;
        };

        let was_interrupted = output.code() == 128 + signal as i32;
        let has_finished_first = output.code() == 0 && arguments.starts_with("build");
        assert!(was_interrupted || has_finished_first, "{output}");
        if signal == Signal::SIGKILL {
            self.count("killed clients");
        } else {
            self.count("cancels");
        }
    }

    fn kill_daemons(&self, time: Duration) {
        let end = Instant::now() + time;
        let mut random = Random::new(CLIENT_COUNT);
        while Instant::now() < end && !self.is_over.load(SeqCst) {
            pause(&mut random, 6000);
            self.workspace.run("daemon start").success();
            let daemon = self.workspace.daemon_pid();
            self.kill_sequence.fetch_add(1, SeqCst);
            kill(daemon, Signal::SIGKILL).unwrap();
            wait_for_death(daemon);
            self.kill_sequence.fetch_add(1, SeqCst);
            self.count("killed daemons");
        }
    }

    fn sample_memory(&self, time: Duration) -> Vec<u64> {
        self.workspace.run("daemon start").success();
        let daemon = self.workspace.daemon_pid();
        let mut samples = Vec::new();
        for _ in 0..MEMORY_SAMPLE_COUNT {
            if self.is_over.load(SeqCst) {
                break;
            }
            thread::sleep(time / MEMORY_SAMPLE_COUNT);
            samples.push(inspection::own_memory_kib(daemon));
        }
        samples
    }

    fn descriptors_when_idle(&self) -> Vec<String> {
        let daemon = self.workspace.daemon_pid();
        eventually("the daemon has no child", || inspection::children(daemon).is_empty());
        inspection::descriptors(daemon)
    }

    fn check_nothing_is_left(&self, idle_descriptors: &[String]) {
        for (project, _) in PROJECTS {
            self.build("build", project);
        }
        self.workspace.run("build").success().stdout_has("nothing to do");
        eventually("no descriptor is leaked", || {
            self.descriptors_when_idle().len() <= idle_descriptors.len()
        });
        let cache: Value = serde_json::from_str(&self.workspace.run("daemon cache --json").success().stdout).unwrap();
        let hits = &cache["learnedOutputs"]["hits"];
        println!(
            "The cache holds {} bytes, and has had {hits} hits.",
            cache["limitedBytes"]
        );
        assert!(cache["limitedBytes"].as_u64() <= cache["bytesMax"].as_u64() && hits.as_u64() > Some(0));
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
fn sources_in_output(project: &str) -> Vec<&'static str> {
    let (name, dependencies) = PROJECTS.into_iter().find(|(name, _)| *name == project).unwrap();
    let mut sources = vec![name];
    for dependency in dependencies {
        sources.extend(sources_in_output(dependency));
    }
    sources
}

fn pause(random: &mut Random, milliseconds_max: usize) {
    thread::sleep(Duration::from_millis(random.range(0..milliseconds_max) as u64));
}

fn median(samples: &[u64]) -> u64 {
    let mut samples = samples.to_vec();
    samples.sort_unstable();
    samples[samples.len() / 2]
}
