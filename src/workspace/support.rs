//! Decides whether rushd can serve a command, and lists every reason to hand one over to native Rush.
//!
//! No reason depends on the source files. A build that passes these calls will not be handed over unless its
//! configuration changes, so they can all be made before `preRushBuild` runs:
//!
//! 1. [`Commands::parse`](super::Commands::parse)
//! 2. [`OperationGraph::new`](super::OperationGraph::new)
//! 3. [`check_build`](super::check_build)
//! 4. [`PluginSetup`](super::PluginSetup), and the plugin host that it starts

use std::fmt::{self, Display};
use std::path::Path;

use super::rush_version::RushVersion;
use crate::base::Error;

/// Why a command is not served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The configuration or the request is wrong, and native Rush would say so too.
    Invalid(Error),
    /// The command line is wrong.
    Usage(UsageError),
    /// Native Rush may be able to do it.
    HandOver(HandOver),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageError {
    /// One line, like `message` without a line break at its end.
    pub usage: String,
    pub message: String,
    pub exit_code: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HandOver {
    /// The text of a [`HandOverReason`].
    pub reason: String,
    /// Whether native Rush will take the repository lock for the command.
    pub takes_lock: bool,
}

/// Every reason to hand over. `docs/compatibility.md` lists them for users.
#[derive(Clone, Copy, Debug)]
pub enum HandOverReason<'a> {
    // The command line.
    NativeOption,
    BuiltInAction {
        name: &'a str,
    },
    NativeOnlyFlag {
        flag: &'a str,
    },
    AlwaysInstalls {
        command: &'a str,
    },

    // What another release of Rush may know.
    UnknownRelease {
        version: &'a RushVersion,
        error: &'a Error,
    },
    UnknownCommand {
        name: &'a str,
    },
    UnknownParameter {
        message: &'a str,
    },
    UnknownKey {
        location: &'a str,
        key: &'a str,
    },
    UnknownFile {
        path: &'a Path,
    },
    UnknownVariable {
        name: &'a str,
    },

    // What only a later release than the pinned one knows.
    LaterSetting {
        location: &'a str,
        setting: &'a str,
        version: &'a RushVersion,
    },

    // The environment.
    RelativePath {
        variable: &'a str,
    },
    RushNotInstalled {
        version: &'a RushVersion,
        needed_by: &'a str,
    },

    // Plugins and autoinstallers.
    PluginWithoutManifest {
        plugin: &'a str,
        path: &'a Path,
    },
    PluginNotInstalled {
        plugin: &'a str,
    },
    /// What the plugin host has found, or why it could not.
    PluginNotFollowed {
        finding: &'a Error,
    },
    PluginCommand {
        command: &'a str,
    },
    PluginDefinesBuild {
        plugin: &'a str,
    },
    AutoinstallerNotInstalled {
        name: &'a str,
    },
    AutoinstallerForOtherNode {
        installed: &'a str,
        current: &'a str,
    },

    // Projects.
    ExtendedGlob {
        project: &'a str,
        glob: &'a str,
    },

    // The build cache.
    PluginCacheProvider {
        name: &'a str,
    },
    PluginLockProvider {
        name: &'a str,
    },
    RedisWithoutTls,
}

impl Display for HandOverReason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NativeOption => write!(f, "--native was given"),
            Self::BuiltInAction { name } => write!(f, "\"{name}\" is built into Rush"),
            Self::NativeOnlyFlag { flag } => write!(f, "only Rush implements {flag}"),
            Self::AlwaysInstalls { command } => write!(f, "\"{command}\" installs before it builds"),

            Self::UnknownRelease { version, error } => {
                write!(f, "Rush {version} is unknown here, and may accept this: {error}")
            }
            Self::UnknownCommand { name } => write!(f, "the command {name:?} is unknown"),
            Self::UnknownParameter { message } => write!(f, "{message}"),
            Self::UnknownKey { location, key } => write!(f, "{location}: unknown key `{key}`"),
            Self::UnknownFile { path } => write!(f, "{}: unknown file in Rush's configuration folder", path.display()),
            Self::UnknownVariable { name } => write!(f, "the variable {name} is unknown"),

            Self::LaterSetting {
                location,
                setting,
                version,
            } => {
                write!(f, "{location} has {setting}, which came after Rush {version}")
            }

            Self::RelativePath { variable } => write!(f, "{variable} is a relative path"),
            Self::RushNotInstalled { version, needed_by } => {
                write!(f, "{needed_by} needs Rush {version}, which must be installed first")
            }

            Self::PluginWithoutManifest { plugin, path } => {
                write!(f, "the plugin {plugin} has no manifest in {}", path.display())
            }
            Self::PluginNotInstalled { plugin } => write!(f, "the plugin {plugin} must be installed first"),
            Self::PluginNotFollowed { finding } => write!(f, "{finding}"),
            Self::PluginCommand { command } => write!(f, "a plugin implements \"{command}\""),
            Self::PluginDefinesBuild { plugin } => {
                write!(
                    f,
                    "the plugin {plugin} defines build or rebuild, which the pinned Rush does not support"
                )
            }
            Self::AutoinstallerNotInstalled { name } => write!(f, "the autoinstaller {name} must be installed first"),
            Self::AutoinstallerForOtherNode { installed, current } => {
                write!(
                    f,
                    "its autoinstaller was installed with Node.js {installed}, and this is {current}"
                )
            }

            Self::ExtendedGlob { project, glob } => {
                write!(
                    f,
                    "{project} has the extended glob {glob:?} in dependsOnAdditionalFiles"
                )
            }

            Self::PluginCacheProvider { name } => write!(f, "no loaded plugin has the cache provider {name:?}"),
            Self::PluginLockProvider { name } => write!(f, "no loaded plugin has the lock provider {name:?}"),
            Self::RedisWithoutTls => write!(f, "Redis needs TLS, and rushd was built without the feature redis-tls"),
        }
    }
}

impl Refusal {
    /// For a fault in Rush's configuration or variables. Under a release that is not known it may be none.
    pub fn for_release(self, version: &RushVersion) -> Self {
        match self {
            Self::Invalid(error) if !version.is_known() => {
                HandOverReason::UnknownRelease { version, error: &error }.into()
            }
            other => other,
        }
    }

    /// Corrects a hand-over that was found where the command was not known.
    pub fn with_takes_lock(self, takes_lock: bool) -> Self {
        match self {
            Self::HandOver(hand_over) => Self::HandOver(HandOver {
                takes_lock,
                ..hand_over
            }),
            other => other,
        }
    }

    /// For `rushx` and for help, which native Rush serves without the repository lock.
    pub fn without_lock(self) -> Self {
        self.with_takes_lock(false)
    }
}

/// Assumes that native Rush takes the lock, as it does for most commands.
impl From<HandOverReason<'_>> for Refusal {
    fn from(reason: HandOverReason<'_>) -> Self {
        Self::HandOver(HandOver {
            reason: reason.to_string(),
            takes_lock: true,
        })
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

/// For callers that have nobody to hand over to.
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(error) => error,
            Refusal::Usage(error) => Error::new(error.message),
            Refusal::HandOver(hand_over) => Error::new(hand_over.reason),
        }
    }
}
