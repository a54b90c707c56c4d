//! Carries out `daemon doctor`: checks the daemon, the tools and the repository, and lists their problems.

mod checkout_files;
mod commands;
mod install;
mod observation_gaps;
mod report;

use std::path::Path;

pub use self::commands::Selection;
use self::report::DoctorReport;
use crate::base::{Context, Environment, Result, bail, error};
use crate::client::connect::query;
use crate::client::foreground::native_rush::NativeRushSearch;
use crate::client::foreground::script::node_version;
use crate::inputs::git_command;
use crate::observer::check_tracing_works;
use crate::platform::FileEvents;
use crate::protocol::FifoVariables;
use crate::protocol::wording::counted;
use crate::protocol::{DaemonStatus, Endpoint};
use crate::workspace::{
    CacheConfiguration, CacheProvider, ReadSet, Refusal, Repository, RushVersion, dotenv_fifos, request_environment,
};

/// Editors and bundlers draw on the same limit, so less than this share of it is too little to leave them.
const WATCHES_SPARE_PERCENT_MIN: usize = 10;

/// It starts no daemon, and changes nothing on disk.
pub fn examine(root: &Path, environment: &Environment, endpoint: &Endpoint, selection: Selection<'_>) -> DoctorReport {
    let mut report = DoctorReport::default();
    report.add_finding("Workspace", &root.to_string_lossy());

    match query::get_status(endpoint) {
        Ok(status) => {
            report.add_finding("Daemon", &describe_daemon(status.as_deref()));
            examine_watches(&mut report, status.as_deref());
        }
        Err(problem) => report.add_problem(problem),
    }

    examine_native_rush(&mut report, root, environment);
    if let Err(problem) = check_git(root, environment) {
        report.add_problem(problem);
    }
    if let Err(problem) = examine_repository(&mut report, root, environment, selection) {
        report.add_problem(problem);
    }
    report
}

fn describe_daemon(status: Option<&DaemonStatus>) -> String {
    match status {
        Some(status) => format!("running as pid {}", status.pid),
        None => "not running".to_owned(),
    }
}

fn examine_watches(report: &mut DoctorReport, status: Option<&DaemonStatus>) {
    let Some(limit) = FileEvents::watch_limit() else {
        report.add_finding("Watches", "the limit cannot be read");
        return;
    };

    let used = match status {
        Some(status) => status.folder_watches.to_string(),
        None => "none".to_owned(),
    };
    let finding = format!("rushd holds {used} of the {limit} inotify watches that your programs share");
    report.add_finding("Watches", &finding);

    if let Some(status) = status
        && limit.saturating_sub(status.folder_watches) < limit / 100 * WATCHES_SPARE_PERCENT_MIN
    {
        report.add_problem(error!(
            "Few inotify watches are left, and without them every build scans the files. \
             Raise fs.inotify.max_user_watches with sysctl."
        ));
    }
}

fn examine_native_rush(report: &mut DoctorReport, root: &Path, environment: &Environment) {
    let mut search = NativeRushSearch::new(Some(root), root, environment);
    let found = search.find_by_probing();
    let mut finding = match &found {
        Ok(command) => {
            // Where Node runs `install-run-rush.js`, that script is the only argument.
            let script = command.get_args().next();
            script.unwrap_or(command.get_program()).to_string_lossy().into_owned()
        }
        Err(error) => error.to_string(),
    };
    for program in &search.passed_over {
        if found.is_ok() {
            finding += &format!("; {program} leads back to rushd, and is passed over");
        } else {
            report.add_problem(error!(
                "{program} leads back to rushd, so no command can be handed over."
            ));
        }
    }
    report.add_finding("Native Rush", &finding);
}

fn check_git(root: &Path, environment: &Environment) -> Result<()> {
    let output = git_command(environment, root)?
        .args(["rev-parse", "--git-dir"])
        .output()
        .context(|| "git failed")?;
    if !output.status.success() {
        bail!(
            "Without git no operation can be skipped or cached. git says: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(())
}

/// An error means that nothing further can be examined.
fn examine_repository(
    report: &mut DoctorReport,
    root: &Path,
    environment: &Environment,
    selection: Selection<'_>,
) -> Result<()> {
    let mut read_set = ReadSet::default();
    let repository = match Repository::load(root, &mut read_set) {
        Ok(repository) => repository,
        Err(refusal @ Refusal::HandOver(_)) => {
            commands::add_table(report, vec![("(all)", Err(refusal))]);
            return Ok(());
        }
        Err(refusal) => return Err(refusal.into()),
    };
    // They count as empty here, because reading one may ask for a password.
    let mut fifo_variables = FifoVariables::new();
    for fifo in dotenv_fifos(Some(root), environment) {
        fifo_variables.insert(fifo.to_string_lossy().into_owned(), Environment::default());
    }
    let environment = request_environment(Some(&repository), environment.clone(), &fifo_variables, &mut read_set)?;

    let rush_version = repository.rush_version(&environment);
    let projects = counted(repository.projects.len(), "project");
    report.add_finding("Rush", &format!("{rush_version}, with {projects}"));

    if let Some(nearest) = rush_version.served_as() {
        let finding = format!("unknown here, so it is served as {nearest}, and what that would refuse is handed over");
        report.add_finding("Release", &finding);
    }

    let cache = CacheConfiguration::load(&repository, &environment, &mut read_set);
    match cache.map_err(|refusal| refusal.for_release(&rush_version)) {
        Ok(cache) => report.add_finding("Build cache", describe_cache(cache.as_ref())),
        Err(Refusal::HandOver(_)) => report.add_finding("Build cache", "on, in a way that only native Rush can use"),
        Err(problem) => report.add_problem(problem.into()),
    }
    report.add_finding("Cache ids", &describe_cache_ids(&rush_version));
    report.add_finding("Observation", &describe_observation(&repository, &environment));

    if let Err(problem) = repository.check_install(&environment, &mut read_set) {
        report.add_problem(problem);
    }
    if let Err(problem) = check_node(&repository, root, &environment) {
        report.add_problem(problem);
    }

    let operations = commands::examine_commands(report, &repository, &environment, selection)?;
    if repository.settings.observes(&environment) {
        operations.report_gaps(report);
    }
    Ok(())
}

fn describe_cache(cache: Option<&CacheConfiguration>) -> &'static str {
    let Some(cache) = cache else {
        return "off";
    };
    match cache.provider {
        CacheProvider::LocalOnly => "local",
        CacheProvider::Http(_) => "local and HTTP",
        CacheProvider::AmazonS3(_) => "local and Amazon S3",
        CacheProvider::AzureBlobStorage(_) => "local and Azure Blob Storage",
        CacheProvider::Plugin(_) => "local and a plugin's provider",
    }
}

fn describe_cache_ids(rush_version: &RushVersion) -> String {
    if rush_version.cache_key_version().is_shared() {
        format!("shared with Rush {rush_version}")
    } else {
        format!("not shared, because those of Rush {rush_version} are unknown here; each keeps its own entries")
    }
}

/// A machine that forbids it has no problem: builds follow Rush's rule there.
fn describe_observation(repository: &Repository, environment: &Environment) -> String {
    if !repository.settings.observes(environment) {
        return "turned off".to_owned();
    }
    match check_tracing_works() {
        Ok(()) => "works".to_owned(),
        Err(reason) => format!("scripts run unobserved, because {reason}"),
    }
}

fn check_node(repository: &Repository, root: &Path, environment: &Environment) -> Result<()> {
    if repository.needs_node_version() {
        let version = node_version(environment.command("node", root)?)?;
        repository.check_node(&version, environment)?;
    }
    Ok(())
}
