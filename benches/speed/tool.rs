//! Lists the tools that are compared, and finds their programs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::options::Options;
use crate::support::{CLIENT, tools};

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Rushd { cache: bool },
    Ninja,
    Turborepo,
    Nx,
    Rush { cache: bool },
}

impl Tool {
    pub const ALL: [Self; 7] = [
        Self::Rushd { cache: false },
        Self::Rushd { cache: true },
        Self::Ninja,
        Self::Nx,
        Self::Rush { cache: false },
        Self::Rush { cache: true },
        Self::Turborepo,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rushd { cache: false } => "rushd",
            Self::Rushd { cache: true } => "rushd, cache on",
            Self::Ninja => "Ninja",
            Self::Turborepo => "Turborepo",
            Self::Nx => "Nx",
            Self::Rush { cache: false } => "Rush",
            Self::Rush { cache: true } => "Rush, cache on",
        }
    }

    pub fn is_slow(self) -> bool {
        !matches!(self, Self::Rushd { .. } | Self::Ninja)
    }

    /// Says why, if the tool cannot take part at this size.
    pub fn program(self, options: &Options, size: usize) -> Option<PathBuf> {
        let (peer_name, program) = match self {
            Self::Rushd { .. } => return Some(CLIENT.into()),
            Self::Ninja => ("ninja", on_path("ninja")),
            Self::Turborepo => ("turbo", turbo_binary()),
            Self::Nx => ("nx", tools::find("peers", "nx")),
            Self::Rush { cache: false } => ("rush", rush_program()),
            Self::Rush { cache: true } => ("rush-cache", rush_program()),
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
