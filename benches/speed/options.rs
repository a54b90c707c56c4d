//! Parses the benchmark's command line.

use std::path::PathBuf;

use lexopt::prelude::*;

pub const USAGE: &str = "\
cargo bench --bench speed -- [OPTIONS] [SECTION...]

Sections, all by default:
  typescript Edits, branches and worktrees in 41 projects that tsc builds
  builds     First build, nothing to do, one edit and memory, at each size; how they grow
  scripts    rushx of `true`, of 64 sleeps at once, and of 1 GiB of output
  latency    rushx at 1, 8, 64 and 256 clients, idle and during a build
  overlap    16 clients with overlapping selections, against one with their union
  status     `daemon status` during a full build and a cold load
  schedule   A graph with uneven durations, against native Rush and the lower bound
  cobuild    Three checkouts divide one graph, against the lower bound; needs redis-server and nginx

Options:
  --sizes N,N            Numbers of projects, multiples of 10 from 30 up [100,1000,10000]
  --peers NAME,NAME      [ninja,tsc,turbo,nx,rush,rush-cache]
  --slow-peers-up-to N   The largest size for Turborepo, Nx and Rush [1000]
  --quick                Leave those three out
  --chart FILE           Draw the builds as SVG

Ninja is found on PATH. `.ci/install-tools rush builders peers` puts the others in the folder that RUSHD_TEST_TOOLS names.
";

/// The number of projects for which the targets are stated.
pub const TARGET_SIZE: usize = 1_000;
/// The number of projects for which the rules of growth are stated.
pub const LARGE_SIZE: usize = 10_000;

const SECTIONS: [&str; 8] = [
    "typescript",
    "builds",
    "scripts",
    "latency",
    "overlap",
    "status",
    "schedule",
    "cobuild",
];
const PEERS: [&str; 6] = ["ninja", "tsc", "turbo", "nx", "rush", "rush-cache"];

pub struct Options {
    pub sections: Vec<String>,
    pub sizes: Vec<usize>,
    pub peers: Vec<String>,
    pub slow_peers_size_max: usize,
    pub chart: Option<PathBuf>,
}

impl Options {
    /// `None` asks for the usage. So does `cargo test --benches`, which passes no `--bench`.
    pub fn parse() -> Result<Option<Self>, lexopt::Error> {
        let mut options = Self {
            sections: Vec::new(),
            sizes: vec![100, TARGET_SIZE, LARGE_SIZE],
            peers: PEERS.map(str::to_owned).into(),
            slow_peers_size_max: TARGET_SIZE,
            chart: None,
        };
        let mut is_benchmark = false;
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Long("bench") => is_benchmark = true,
                Long("help") | Short('h') => return Ok(None),
                Long("sizes") => {
                    options.sizes = parser
                        .value()?
                        .parse_with(|list| list.split(',').map(parse_size).collect())?
                }
                Long("peers") => {
                    let peers = |list: &str| list.split(',').map(|name| one_of(&PEERS, name)).collect();
                    options.peers = parser.value()?.parse_with(peers)?;
                }
                Long("slow-peers-up-to") => options.slow_peers_size_max = parser.value()?.parse()?,
                Long("quick") => options.slow_peers_size_max = 0,
                Long("chart") => options.chart = Some(parser.value()?.into()),
                Value(name) => options.sections.push(name.parse_with(|name| one_of(&SECTIONS, name))?),
                _ => return Err(argument.unexpected()),
            }
        }
        if options.sections.is_empty() {
            options.sections = SECTIONS.map(str::to_owned).into();
        }
        if is_benchmark { Ok(Some(options)) } else { Ok(None) }
    }

    /// The size for the sections that run once.
    pub fn main_size(&self) -> usize {
        *self.sizes.iter().min_by_key(|size| size.abs_diff(TARGET_SIZE)).unwrap()
    }
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    match text.parse() {
        Ok(size) if size % 10 == 0 && size >= 30 => Ok(size),
        _ => Err("a size is a multiple of 10, from 30 up"),
    }
}

fn one_of(names: &[&str], name: &str) -> Result<String, String> {
    if names.contains(&name) {
        Ok(name.to_owned())
    } else {
        Err(format!("choose from {}", names.join(", ")))
    }
}
