//! `daemon doctor`: what rushd would do with each command of this repository, and what stands in its way.

use std::collections::HashMap;
use std::path::Path;

use crate::base::{Context, Environment, Error, Result, error};

use crate::client::foreground::native_rush::native_command;
use crate::inputs::git_command;
use crate::platform::FileEvents;
use crate::protocol::wording::{counted, printable};
use crate::protocol::{DaemonStatus, InvocationKind};
use crate::workspace::{
    CacheConfiguration, CacheProvider, Commands, OperationGraph, ParsedCommand, ProjectLoader, Projects, ReadSet,
    Refusal, Repository, check_build, request_environment,
};

/// Editors and bundlers draw on the same limit, so less than this share of it is too little to leave them.
const WATCHES_SPARE_PERCENT_MIN: usize = 10;

#[derive(Default)]
struct DoctorReport {
    text: String,
    problems: Vec<Error>,
}

/// Returns the report and the exit code. It changes nothing on disk.
pub fn examine(root: &Path, environment: &Environment, daemon: Result<Option<Box<DaemonStatus>>>) -> (String, u8) {
    let mut findings = DoctorReport::default();
    findings.add("Workspace", &root.to_string_lossy());
    if let Some(daemon) = findings.check(daemon) {
        findings.add(
            "Daemon",
            &daemon
                .as_ref()
                .map_or("not running".into(), |it| format!("running as pid {}", it.pid)),
        );
        findings.add_watches(daemon.map(|status| status.folder_watches));
    }
    let native = native_command(InvocationKind::Rush, &[], Some(root), root, environment).map(|command| {
        command
            .get_args()
            .next()
            .unwrap_or(command.get_program())
            .to_string_lossy()
            .into_owned()
    });
    findings.add("Native Rush", &native.unwrap_or_else(|error| error.to_string()));
    findings.check(check_git(root, environment));
    let examined = findings.add_repository(root, environment);
    findings.check(examined);

    let DoctorReport { mut text, problems } = findings;
    text += &match problems.len() {
        0 => "\nNo problem was found.\n".to_owned(),
        count => format!("\n{}:\n", counted(count, "problem")),
    };
    problems
        .iter()
        .for_each(|problem| text += &format!("  {}\n", problem.to_string().replace('\n', "\n    ")));
    (printable(&text).into_owned(), u8::from(!problems.is_empty()))
}

impl DoctorReport {
    fn add(&mut self, topic: &str, finding: &str) {
        self.text += &format!("{:14}{finding}\n", format!("{topic}:"));
    }

    fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        let keep = |problem| {
            self.problems
                .extend((!self.problems.contains(&problem)).then_some(problem))
        };
        result.map_err(keep).ok()
    }

    fn add_watches(&mut self, count: Option<usize>) {
        let Some(limit) = FileEvents::watch_limit() else {
            return self.add("Watches", "the limit cannot be read");
        };
        let used = count.map_or("none".to_owned(), |count| count.to_string());
        self.add(
            "Watches",
            &format!("rushd holds {used} of the {limit} inotify watches that your programs share"),
        );
        if count.is_some_and(|count| limit.saturating_sub(count) < limit / 100 * WATCHES_SPARE_PERCENT_MIN) {
            self.problems.push(error!(
                "Few inotify watches are left, and without them every build scans the files. \
                 Raise fs.inotify.max_user_watches with sysctl."
            ));
        }
    }

    /// An error means that nothing further can be examined.
    fn add_repository(&mut self, root: &Path, environment: &Environment) -> Result<()> {
        let sources = &mut ReadSet::default();
        let repository = &Repository::load(root, sources)?;
        let environment = &request_environment(Some(repository), environment.clone(), sources)?;
        let version = repository.rush_version(environment);
        self.add(
            "Rush",
            &format!("{version}, with {}", counted(repository.projects.len(), "project")),
        );
        let cache = match CacheConfiguration::load(repository, environment, sources) {
            Ok(cache) => Ok(describe_cache(cache.as_ref())),
            Err(Refusal::HandOver(_)) => Ok("on, in a way that only native Rush can use"),
            Err(refusal) => Err(refusal.into()),
        };
        if let Some(cache) = self.check(cache) {
            self.add("Build cache", cache);
        }
        let sharing = match version.cache_key_version().is_shared() {
            true => format!("shared with Rush {version}"),
            false => {
                format!("not shared, because those of Rush {version} are unknown here; each keeps its own entries")
            }
        };
        self.add("Cache ids", &sharing);
        self.check(repository.check_install(environment, sources));
        if repository.needs_node_version() {
            self.check(
                node_version(root, environment).and_then(|version| repository.check_node(&version, environment)),
            );
        }

        let commands = &Commands::load(repository, sources)?;
        let projects = ProjectLoader::new(repository).advance(repository, usize::MAX, sources);
        let context = DoctorContext {
            repository,
            commands,
            projects: projects.map(Option::unwrap_or_default),
            environment,
        };
        let mut verdicts = Vec::new();
        for command in commands.iter() {
            verdicts.push((command.name.as_str(), context.examine(&command.minimal_argv())));
        }
        if verdicts.is_empty() {
            // The commands are not understood, and asking for any of them gives the reason.
            verdicts.push(("(all)", context.examine(&[])));
        }
        verdicts.push(("rushx", repository.check_support(environment)));
        self.add_commands(verdicts);
        Ok(())
    }

    fn add_commands(&mut self, verdicts: Vec<(&str, Result<(), Refusal>)>) {
        const NAME_COLUMNS_MAX: usize = 30;
        let width = verdicts
            .iter()
            .map(|(name, _)| name.len())
            .max()
            .unwrap_or(0)
            .min(NAME_COLUMNS_MAX);
        self.text += "\nCommands:\n";
        for (name, verdict) in verdicts {
            let verdict = match verdict {
                Ok(()) => "served".to_owned(),
                Err(Refusal::HandOver(hand_over)) => format!("handed over: {}", hand_over.reason),
                Err(problem) => {
                    self.check::<()>(Err(problem.into()));
                    "fails: see below".to_owned()
                }
            };
            self.text += &format!("  {name:width$}  {verdict}\n");
        }
        self.text += "  Rush's built-in commands, such as install, are always handed over.\n";
    }
}

struct DoctorContext<'a> {
    repository: &'a Repository,
    commands: &'a Commands,
    projects: Result<Projects>,
    environment: &'a Environment,
}

impl DoctorContext<'_> {
    /// Asks what the daemon asks before it runs a command for all projects.
    fn examine(&self, argv: &[String]) -> Result<(), Refusal> {
        let Self {
            repository,
            environment,
            ..
        } = *self;
        let root = &repository.root;
        match self.commands.parse(repository, argv, environment)? {
            ParsedCommand::Help(_) => {}

            ParsedCommand::Global(command) => {
                if command.needs_node_version() {
                    command.check_node(&node_version(root, environment)?)?;
                }
                command.script(repository, environment, root)?;
            }
            ParsedCommand::Build(build) => {
                let projects = self.projects.as_ref().map_err(Error::clone)?;
                let graph = OperationGraph::new(repository, projects, &build, root, &HashMap::new())?;
                check_build(
                    repository,
                    projects,
                    &build,
                    &graph,
                    environment,
                    &mut ReadSet::default(),
                )?;
            }
        }
        Ok(())
    }
}

fn describe_cache(cache: Option<&CacheConfiguration>) -> &'static str {
    match cache.map(|cache| &cache.provider) {
        None => "off",

        Some(CacheProvider::LocalOnly) => "local",
        Some(CacheProvider::Http(_)) => "local and HTTP",
        Some(CacheProvider::AmazonS3(_)) => "local and Amazon S3",
        Some(CacheProvider::AzureBlobStorage(_)) => "local and Azure Blob Storage",
    }
}

fn check_git(root: &Path, environment: &Environment) -> Result<()> {
    let answer = git_command(environment, root)?
        .args(["rev-parse", "--git-dir"])
        .output()
        .context(|| "git failed")?;
    let complaint = String::from_utf8_lossy(&answer.stderr);
    let problem = || {
        error!(
            "Without git no operation can be skipped or cached. git says: {}",
            complaint.trim()
        )
    };
    answer.status.success().then_some(()).ok_or_else(problem)
}

fn node_version(root: &Path, environment: &Environment) -> Result<String> {
    let answer = environment
        .command("node", root)?
        .arg("--version")
        .output()
        .context(|| "node --version failed")?;
    Ok(String::from_utf8_lossy(&answer.stdout).into_owned())
}
