//! A model of a repository on disk, which knows what every output was really made from.

use std::collections::HashMap;
use std::rc::Rc;

use crate::engine::{DiskCheck, Record, RecordState};

/// The content of a project's files.
pub type Source = u32;
pub const BROKEN: Source = 1;
pub const WARNING: Source = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Build,
    /// It follows the project's own build.
    Test,
    /// A bulk command, which no graph orders against the other two.
    Lint,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub name: String,
    pub project: usize,
    pub phase: Phase,
    pub dependencies: Vec<usize>,
    /// Its dependencies, direct or not, in order.
    pub below: Vec<usize>,
    pub is_no_op: bool,
    pub is_cacheable: bool,
    pub takes_parameter: bool,
    pub has_incremental_script: bool,
    /// Whether its script changes its own project's sources each time.
    pub edits_sources: bool,
    pub weight: u32,
    pub duration_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inputs {
    pub source: Source,
    pub parameter: u32,
}

/// `None` is missing, damaged or half written.
pub type Output = Option<Rc<Product>>;

#[derive(Debug, PartialEq, Eq)]
pub struct Product {
    pub inputs: Inputs,
    /// What the script found for each operation below it.
    pub read: Vec<Output>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SkipFile {
    pub inputs: Inputs,
    pub written_ns: i64,
}

#[derive(Clone, Default)]
pub struct Files {
    pub output: Output,
    output_written_ns: i64,
    pub skip_file: Option<SkipFile>,
    pub record: Option<StoredRecord>,
}

/// A record, with the files as they were when it was stored.
#[derive(Clone, Copy, Default)]
pub struct StoredRecord {
    pub record: Record,
    output_written_ns: i64,
    skip_file: Option<SkipFile>,
}

#[derive(Default)]
pub struct Disk {
    pub operations: Vec<Operation>,
    pub sources: Vec<Source>,
    pub files: Vec<Files>,
    /// By operation, and the inputs of it and of all below it.
    pub cache: HashMap<(usize, Vec<Inputs>), Output>,
    pub was_built_natively: bool,
    wall_clock_ns: i64,
}

impl Disk {
    /// Adds a project that depends on earlier ones, with an operation for each phase.
    pub fn add_project(&mut self, name: &str, upstream: &[usize], phases: &[Phase]) {
        let project = self.sources.len();
        self.sources.push(0);
        for &phase in phases {
            let precedes = |other: &Operation| match phase {
                Phase::Test => other.phase == Phase::Build && other.project == project,
                _ => other.phase == phase && upstream.contains(&other.project),
            };
            let dependencies: Vec<_> = (0..self.operations.len())
                .filter(|&it| precedes(&self.operations[it]))
                .collect();
            let leads_to = |it| {
                dependencies
                    .iter()
                    .any(|&next| next == it || self.operations[next].below.contains(&it))
            };
            self.operations.push(Operation {
                name: if phase == Phase::Build {
                    name.into()
                } else {
                    format!("{name}.{phase:?}").to_lowercase()
                },
                project,
                phase,
                below: (0..self.operations.len()).filter(|&it| leads_to(it)).collect(),
                dependencies,
                is_no_op: false,
                is_cacheable: true,
                takes_parameter: true,
                has_incremental_script: false,
                edits_sources: false,
                weight: 1,
                duration_ms: 10,
            });
            self.files.push(Files::default());
        }
    }

    pub fn now_ns(&mut self) -> i64 {
        self.wall_clock_ns += 1;
        self.wall_clock_ns
    }

    pub fn inputs(&self, operation: usize, sources: &[Source], parameter: u32) -> Inputs {
        let Operation {
            project,
            takes_parameter,
            is_no_op,
            ..
        } = self.operations[operation];
        Inputs {
            source: sources[project],
            parameter: if takes_parameter && !is_no_op { parameter } else { 0 },
        }
    }

    /// What a cache id covers.
    pub fn all_inputs(&self, operation: usize, sources: &[Source], parameter: u32) -> Vec<Inputs> {
        let below = self.operations[operation].below.iter();
        below
            .chain([&operation])
            .map(|&it| self.inputs(it, sources, parameter))
            .collect()
    }

    /// What the script makes of the disk as it is now. Of a project with no script it reads the sources.
    pub fn execute(&self, operation: usize, parameter: u32) -> Rc<Product> {
        let read = |&below: &usize| match self.operations[below].is_no_op {
            true => self.clean_build(below, &self.sources, parameter),
            false => self.files[below].output.clone(),
        };
        let read = self.operations[operation].below.iter().map(read).collect();
        Rc::new(Product {
            inputs: self.inputs(operation, &self.sources, parameter),
            read,
        })
    }

    pub fn clean_build(&self, operation: usize, sources: &[Source], parameter: u32) -> Output {
        let Operation { below, is_no_op, .. } = &self.operations[operation];
        let read = below
            .iter()
            .filter(|_| !is_no_op)
            .map(|&it| self.clean_build(it, sources, parameter))
            .collect();
        Some(Rc::new(Product {
            inputs: self.inputs(operation, sources, parameter),
            read,
        }))
    }

    pub fn write_output(&mut self, operation: usize, output: Output) {
        self.files[operation].output = output;
        self.files[operation].output_written_ns = self.now_ns();
    }

    pub fn write_skip_file(&mut self, operation: usize, inputs: Inputs) {
        self.files[operation].skip_file = Some(SkipFile {
            inputs,
            written_ns: self.now_ns(),
        });
    }

    pub fn remember(&mut self, operation: usize, record: Record) {
        let Files {
            output_written_ns,
            skip_file,
            ..
        } = self.files[operation];
        self.files[operation].record = Some(StoredRecord {
            record,
            output_written_ns,
            skip_file,
        });
    }

    pub fn has_foreign_skip_file(&self, operation: usize) -> bool {
        let files = &self.files[operation];
        files.skip_file.is_some() && files.skip_file != files.record.unwrap_or_default().skip_file
    }

    /// `adoptable` is what a skip file must say, where skip files count.
    pub fn inspect(&self, operation: usize, adoptable: Option<Inputs>) -> DiskCheck {
        let files = &self.files[operation];
        let stored = files.record.unwrap_or_default();
        match files.skip_file {
            Some(SkipFile { inputs, written_ns })
                if self.has_foreign_skip_file(operation) && adoptable == Some(inputs) =>
            {
                DiskCheck::SkipFile { written_ns }
            }
            _ if files.skip_file != stored.skip_file => DiskCheck::Invalid(RecordState::ChangedByNativeRush),
            _ if files.output_written_ns != stored.output_written_ns => DiskCheck::Invalid(RecordState::OutputsDamaged),
            _ if stored.record.state == RecordState::Reusable => DiskCheck::Intact,
            _ => DiskCheck::Invalid(stored.record.state),
        }
    }
}
