//! Lists all that differs between the releases of Rush, and says what one release has of it.

use std::fmt::{self, Display};

use nodejs_semver::Version;

/// Major, minor and patch. A prerelease counts as the release that it leads to.
type Release = (u64, u64, u64);

/// An earlier release is served as this one.
const OLDEST_KNOWN: Release = (5, 133, 0);
const NEWEST_KNOWN: Release = (5, 179, 0);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RushVersion(Version);

/// A change in what Rush does. Each comment says what it did before.
///
/// Bugs that a later release has fixed are not followed, and are not here. `docs/releases.md` lists them.
#[derive(Clone, Copy, Debug)]
pub enum RushChange {
    /// Only `shardOperationSettings` gave a shard its settings, and no entry named `<phase>:shard`.
    ShardEntry,
    /// A watch ran no `<phase>:incremental` or `<phase>:incremental:ipc` script.
    IncrementalScripts,
    /// A tracked file in an output folder only kept the operation out of the build cache.
    TrackedOutputIsChecked,
    /// An unselected operation had no shards, and needed no script.
    UnselectedOperationsAreComplete,
    /// Telemetry had no `wasExecutedOnThisMachine`.
    TelemetryTellsMachine,
    /// An unselected no-op kept its consumers from writing cache entries, as an unselected script does.
    UnselectedNoOpAllowsCacheWrites,
    /// Only a command with `enableParallelism` had `--timeline`.
    TimelineForEveryCommand,
    /// Rush complained of a plugin that defines `build` or `rebuild`, and went on.
    PluginMayDefineBuild,
    /// With the build cache off, an operation with a tracked file in an output folder ran every time.
    TrackedOutputIsFatal,
    /// In a cobuild, the parts of the id of a log-only entry were joined by line breaks.
    LogOnlyIdHasBars,
    /// A phase that the command does not list ran only where another operation needed it.
    ImpliedPhasesInEveryProject,
    /// The shards of an unselected operation ran.
    ShardsFollowSelection,
    /// Telemetry had `--changed-projects-only` as text, like any other flag.
    TelemetryHasBooleanFlag,
    /// Telemetry had no `performanceEntries`.
    TelemetryHasPerformanceEntries,
    /// No `.env` file was read.
    DotenvFiles,
    /// The only path that selected was `.`, and only within a project.
    PathSelectors,
    /// A link that git tracks was hashed as if it were a file.
    SymlinksAreNoInputs,
    /// `git:` compared only the lockfile of the default subspace.
    GitSelectorComparesEveryLockfile,
    /// `RUSHSTACK_CLI_IGNORED_PARAMETER_NAMES` was not set.
    IgnoredParametersVariable,
    /// `rushx` quoted every argument, and not only one with a space.
    RushxQuotesOnlySpaces,
    /// A `weight` of 0 counted as 1.
    ZeroWeight,
    /// A `weight` could not be a percentage.
    PercentageWeight,
    /// `git:` did not compare pnpm's catalogs.
    GitSelectorComparesCatalogs,
    /// A log said "Invoking:", and not "Invoking (initial):" or "Invoking (incremental):".
    LogNamesScriptKind,
    /// The first pass of a watch ran all the command's phases, as an ordinary build.
    FirstPassRunsWatchPhases,
    /// A watch ran `<phase>:incremental` and IPC scripts even for a command that is not incremental.
    IncrementalScriptsNeedIncrementalCommand,
    /// A first pass used IPC only with a `<phase>:ipc` script, which then started every worker of the operation.
    EitherIpcScriptSuffices,
    /// Since [`Self::ShardsFollowSelection`], the shards of an unselected operation did not run.
    UnselectedShardsRunAgain,
    /// `--parallelism` and a `weight` could be more than the cores.
    CoresCapParallelism,
    /// Telemetry had no `countAborted`.
    TelemetryCountsAborted,
}

impl RushChange {
    fn first_release(self) -> Release {
        match self {
            Self::ShardEntry => (5, 135, 0),
            Self::IncrementalScripts => (5, 138, 0),
            Self::TrackedOutputIsChecked => (5, 139, 0),
            Self::UnselectedOperationsAreComplete => (5, 139, 0),
            Self::TelemetryTellsMachine => (5, 141, 0),
            Self::UnselectedNoOpAllowsCacheWrites => (5, 147, 1),
            Self::TimelineForEveryCommand => (5, 149, 0),
            Self::PluginMayDefineBuild => (5, 151, 0),
            Self::TrackedOutputIsFatal => (5, 152, 0),
            Self::LogOnlyIdHasBars => (5, 152, 0),
            Self::ImpliedPhasesInEveryProject => (5, 153, 0),
            Self::ShardsFollowSelection => (5, 153, 0),
            Self::TelemetryHasBooleanFlag => (5, 153, 0),
            Self::TelemetryHasPerformanceEntries => (5, 156, 0),
            Self::DotenvFiles => (5, 156, 0),
            Self::PathSelectors => (5, 163, 0),
            Self::SymlinksAreNoInputs => (5, 164, 0),
            Self::GitSelectorComparesEveryLockfile => (5, 164, 0),
            Self::IgnoredParametersVariable => (5, 165, 0),
            Self::RushxQuotesOnlySpaces => (5, 166, 0),
            Self::ZeroWeight => (5, 170, 0),
            Self::PercentageWeight => (5, 170, 0),
            Self::GitSelectorComparesCatalogs => (5, 174, 0),
            Self::LogNamesScriptKind => (5, 178, 0),
            Self::FirstPassRunsWatchPhases => (5, 178, 0),
            Self::IncrementalScriptsNeedIncrementalCommand => (5, 178, 0),
            Self::EitherIpcScriptSuffices => (5, 178, 0),
            Self::UnselectedShardsRunAgain => (5, 178, 0),
            Self::CoresCapParallelism => (5, 178, 0),
            Self::TelemetryCountsAborted => (5, 178, 0),
        }
    }
}

/// The names that Rush has gained. An earlier release refuses them, unless the repository defines a parameter or a
/// command of that name.
const ADDED_NAMES: &[(&str, Release)] = &[
    // Flags and built-in actions.
    ("--variant", (5, 136, 0)),
    ("--node-diagnostic-dir", (5, 149, 0)),
    ("--include-phase-deps", (5, 150, 0)),
    ("--debug-build-cache-ids", (5, 152, 0)),
    ("bridge-package", (5, 152, 0)),
    ("link-package", (5, 152, 0)),
    // Variables.
    ("RUSH_VARIANT", (5, 136, 0)),
    ("RUSH_BUILD_CACHE_OVERRIDE_JSON", (5, 156, 0)),
    ("RUSH_BUILD_CACHE_OVERRIDE_JSON_FILE_PATH", (5, 156, 0)),
    ("RUSH_QUIET_MODE", (5, 171, 0)),
    // Keys of command-line.json.
    ("allowOversubscription", (5, 161, 0)),
    ("includeAllProjectsInWatchGraph", (5, 178, 0)),
    // Keys of rush-project.json. The first is an experiment too.
    ("allowCobuildWithoutCache", (5, 135, 0)),
    ("ignoreChangedProjectsOnlyFlag", (5, 153, 0)),
    ("parameterNamesToIgnore", (5, 163, 0)),
    ("dependsOnNodeVersion", (5, 169, 0)),
    // Experiments.
    ("enableSubpathScan", (5, 147, 0)),
    ("exemptDecoupledDependenciesBetweenSubspaces", (5, 148, 0)),
    ("omitAppleDoubleFilesFromBuildCache", (5, 169, 0)),
    ("strictChangefileValidation", (5, 174, 0)),
    ("useDirectFileTransfersForBuildCache", (5, 178, 0)),
    ("provideNpmrcCredentialsViaEnvironment", (5, 179, 0)),
    ("trimRushEnvironmentVariablesForOperations", (5, 179, 0)),
];

/// How a release of Rush combines hashes into a cache id. The `cache` module has the formulas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CacheKeyVersion {
    Since5_139,
    Since5_148,
    Since5_152,
    Since5_178,
    /// For releases whose formula we do not know. Its ids are never Rush's.
    Private,
}

impl RushVersion {
    pub fn parse(text: &str) -> Option<Self> {
        Version::parse(text).ok().map(Self)
    }

    pub fn has(&self, change: RushChange) -> bool {
        self.release() >= change.first_release()
    }

    /// For a name that the newest known release has.
    pub(super) fn has_name(&self, name: &str) -> bool {
        match ADDED_NAMES.iter().find(|(added, _)| *added == name) {
            Some(&(_, first_release)) => self.release() >= first_release,
            None => true,
        }
    }

    /// The first key that is present and that it does not have yet. Each comes with whether it is present.
    pub(super) fn first_later_key<'a>(&self, keys: impl IntoIterator<Item = (&'a str, bool)>) -> Option<&'a str> {
        let (key, _) = keys
            .into_iter()
            .find(|&(key, is_present)| is_present && !self.has_name(key))?;
        Some(key)
    }

    /// Any other release may accept keys, values, files, variables, actions or parameters that are wrong here.
    pub fn is_known(&self) -> bool {
        (OLDEST_KNOWN..=NEWEST_KNOWN).contains(&self.release())
    }

    /// For a release that is not known, the nearest that is.
    pub fn served_as(&self) -> Option<String> {
        if self.is_known() {
            return None;
        }
        let (major, minor, patch) = self.release().clamp(OLDEST_KNOWN, NEWEST_KNOWN);
        Some(format!("{major}.{minor}.{patch}"))
    }

    pub fn cache_key_version(&self) -> CacheKeyVersion {
        if self.0.is_prerelease() || !self.0.build().is_empty() {
            return CacheKeyVersion::Private;
        }
        match self.release() {
            (5, 139..=147, _) => CacheKeyVersion::Since5_139,
            (5, 148..=151, _) => CacheKeyVersion::Since5_148,
            (5, 152..=177, _) => CacheKeyVersion::Since5_152,
            (5, 178, _) | (5, 179, 0) => CacheKeyVersion::Since5_178,
            _ => CacheKeyVersion::Private,
        }
    }

    fn release(&self) -> Release {
        (self.0.major(), self.0.minor(), self.0.patch())
    }
}

impl Display for RushVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> RushVersion {
        RushVersion::parse(text).unwrap()
    }

    #[test]
    fn a_change_starts_at_its_release() {
        let change = RushChange::UnselectedNoOpAllowsCacheWrites;
        for (text, expected) in [
            ("4.200.0", false),
            ("5.147.0", false),
            ("5.147.1-pr1", true),
            ("5.147.1", true),
            ("5.148.0", true),
            ("6.0.0", true),
        ] {
            assert_eq!(version(text).has(change), expected, "{text}");
        }
    }

    #[test]
    fn a_name_starts_at_its_release() {
        assert!(!version("5.170.1").has_name("RUSH_QUIET_MODE"));
        assert!(version("5.171.0").has_name("RUSH_QUIET_MODE"));
        assert!(version("5.100.0").has_name("--to"));
    }

    #[test]
    fn an_unknown_release_is_served_as_the_nearest_known_one() {
        for (text, expected) in [
            ("5.132.9", Some("5.133.0")),
            ("5.133.0", None),
            ("5.179.0", None),
            ("5.179.1", Some("5.179.0")),
            ("6.0.0", Some("5.179.0")),
        ] {
            assert_eq!(version(text).served_as().as_deref(), expected, "{text}");
        }
    }
}
