//! Lists the tools that are compared, and finds their programs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::options::Options;
use crate::support::{CLIENT, tools};

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Rushd { cache: bool },
    RushdUnobserved,
    Ninja,
    TscBuild,
    Turborepo,
    Nx,
    Rush { cache: bool },
}

impl Tool {
    pub const RUSHD: Self = Self::Rushd { cache: false };
    pub const RUSHD_CACHE: Self = Self::Rushd { cache: true };
    pub const RUSH: Self = Self::Rush { cache: false };
    pub const RUSH_CACHE: Self = Self::Rush { cache: true };

    pub fn name(self) -> &'static str {
        match self {
            Self::RUSHD => "rushd",
            Self::RUSHD_CACHE => "rushd, cache on",
            Self::RushdUnobserved => "rushd, unobserved",
            Self::Ninja => "Ninja",
            Self::TscBuild => "tsc -b",
            Self::Turborepo => "Turborepo",
            Self::Nx => "Nx",
            Self::RUSH => "Rush",
            Self::RUSH_CACHE => "Rush, cache on",
        }
    }

    pub fn is_rushd(self) -> bool {
        matches!(self, Self::Rushd { .. } | Self::RushdUnobserved)
    }

    pub fn is_slow(self) -> bool {
        matches!(self, Self::Turborepo | Self::Nx | Self::Rush { .. })
    }

    pub fn uses_rushs_cache(self) -> bool {
        matches!(self, Self::RUSHD_CACHE | Self::RUSH_CACHE)
    }

    /// Says why, if the tool cannot take part at this size.
    pub fn program(self, options: &Options, size: usize) -> Option<PathBuf> {
        let (peer_name, program) = match self {
            Self::Rushd { .. } | Self::RushdUnobserved => return Some(CLIENT.into()),
            Self::Ninja => ("ninja", on_path("ninja")),
            Self::TscBuild => ("tsc", tools::find("builders", "tsc")),
            Self::Turborepo => ("turbo", turbo_binary()),
            Self::Nx => ("nx", tools::find("peers", "nx")),
            Self::RUSH => ("rush", rush_program()),
            Self::RUSH_CACHE => ("rush-cache", rush_program()),
        };

        let is_chosen = options.peers.iter().any(|name| name == peer_name);
        let is_too_slow = self.is_slow() && size > options.slow_peers_size_max;
        if !is_chosen || is_too_slow {
            println!("  {}: left out", self.name());
            return None;
        }
        if program.is_none() {
            println!("  {}: MISSING", self.name());
        }
        program
    }
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

fn rush_program() -> Option<PathBuf> {
    tools::find(&format!("rush-{}", tools::RUSH_VERSION), "rush")
}

/// The executable itself, which spares Turborepo the start of its Node launcher.
fn turbo_binary() -> Option<PathBuf> {
    let launcher = tools::find("peers", "turbo")?;
    let platforms = fs::read_dir(node_modules(&launcher).join("@turbo")).ok()?;
    platforms
        .flatten()
        .map(|platform| platform.path().join("bin/turbo"))
        .find(|path| path.is_file())
}

/// The folder in which `launcher` is installed.
pub fn node_modules(launcher: &Path) -> &Path {
    launcher.ancestors().nth(2).unwrap()
}
