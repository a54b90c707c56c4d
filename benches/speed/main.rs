//! Times rushd beside its peers, and says whether each speed target holds. `--help` has the options.

#[path = "../../tests/support/mod.rs"]
mod support;

mod chart;
mod contender;
mod figures;
mod options;
mod peer_configuration;
mod report;
mod timing;
mod tool;
mod tool_driver;
mod workload;

mod builds;
mod cobuild;
mod overlap;
mod schedule;
mod scripts;
mod status;
mod typescript;

use std::path::Path;
use std::process::{Command, ExitCode};

use options::Options;
use report::Report;

fn main() -> ExitCode {
    let options = match Options::parse() {
        Ok(Some(options)) => options,
        Ok(None) => {
            print!("{}", options::USAGE);
            return ExitCode::SUCCESS;
        }
        Err(error) => {
            eprint!("{error}\n\n{}", options::USAGE);
            return ExitCode::from(2);
        }
    };
    build_as_installed();
    println!(
        "{} cores. Times are whole processes: the median, then the quartiles.",
        timing::cores()
    );
    let mut report = Report::default();
    for section in &options.sections {
        match section.as_str() {
            "typescript" => typescript::run(&options, &mut report),
            "builds" => builds::run(&options, &mut report),
            "scripts" => scripts::run(&options, &mut report),
            "latency" => scripts::run_latency(&options),
            "overlap" => overlap::run(&options, &mut report),
            "status" => status::run(&options, &mut report),
            "schedule" => schedule::run(&options),
            "cobuild" => cobuild::run(&mut report),
            _ => unreachable!("the options accept no other section"),
        }
    }
    report.print();
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::draw(&report.panels)).unwrap();
    }
    ExitCode::SUCCESS
}

/// Replaces the programs that `cargo bench` has built. Those have every feature that a dev-dependency asks of a crate,
/// such as tables of Unicode, which take memory and time to load.
fn build_as_installed() {
    let target_folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--target-dir"]).arg(target_folder);
    assert!(cargo.status().unwrap().success());
}
