//! A model of a repository on disk, which knows what every output was really made from.

use std::collections::HashMap;
use std::rc::Rc;

use crate::engine::{DiskCheck, Record, RecordState};

/// The content of a project's files.
pub type SourceVersion = u32;
pub const BROKEN: SourceVersion = 1;
pub const WARNING: SourceVersion = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SimPhase {
    Build,
    /// It follows the project's own build.
    Test,
    /// A bulk command, which no graph orders against the other two.
    Lint,
}

#[derive(Clone, Debug)]
pub struct SimOperation {
    pub name: String,
    pub project: usize,
    pub phase: SimPhase,
    pub dependencies: Vec<usize>,
    /// Its dependencies, direct or not, in order.
    pub transitive_dependencies: Vec<usize>,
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
pub struct SimInputs {
    pub source: SourceVersion,
    pub parameter: u32,
}

/// `None` is missing, damaged or half written.
pub type SimOutput = Option<Rc<Product>>;

#[derive(Debug, PartialEq, Eq)]
pub struct Product {
    pub inputs: SimInputs,
    /// What the script found for each operation below it.
    pub read: Vec<SimOutput>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SimSkipFile {
    pub inputs: SimInputs,
    pub written_ns: i64,
}

#[derive(Clone, Default)]
pub struct OperationFiles {
    pub output: SimOutput,
    output_written_ns: i64,
    pub skip_file: Option<SimSkipFile>,
    pub record: Option<StoredRecord>,
}

/// A record, with the files as they were when it was stored.
#[derive(Clone, Copy, Default)]
pub struct StoredRecord {
    pub record: Record,
    output_written_ns: i64,
    skip_file: Option<SimSkipFile>,
}

#[derive(Default)]
pub struct Disk {
    pub operations: Vec<SimOperation>,
    pub sources: Vec<SourceVersion>,
    pub files: Vec<OperationFiles>,
    /// By operation, and the inputs of it and of all below it.
    pub cache: HashMap<(usize, Vec<SimInputs>), SimOutput>,
    pub was_built_natively: bool,
    wall_clock_ns: i64,
}

impl Disk {
    /// Adds a project that depends on earlier ones, with an operation for each phase.
    pub fn add_project(&mut self, name: &str, upstream: &[usize], phases: &[SimPhase]) {
        let project = self.sources.len();
        self.sources.push(0);
        for &phase in phases {
            let precedes = |other: &SimOperation| match phase {
                SimPhase::Test => other.phase == SimPhase::Build && other.project == project,
                _ => other.phase == phase && upstream.contains(&other.project),
            };
            let dependencies: Vec<_> = (0..self.operations.len())
                .filter(|&it| precedes(&self.operations[it]))
                .collect();
            let leads_to = |it| {
                dependencies
                    .iter()
                    .any(|&next| next == it || self.operations[next].transitive_dependencies.contains(&it))
            };
            self.operations.push(SimOperation {
                name: if phase == SimPhase::Build {
                    name.into()
                } else {
                    format!("{name}.{phase:?}").to_lowercase()
                },
                project,
                phase,
                transitive_dependencies: (0..self.operations.len()).filter(|&it| leads_to(it)).collect(),
                dependencies,
                is_no_op: false,
                is_cacheable: true,
                takes_parameter: true,
                has_incremental_script: false,
                edits_sources: false,
                weight: 1,
                duration_ms: 10,
            });
            self.files.push(OperationFiles::default());
        }
    }

    pub fn now_ns(&mut self) -> i64 {
        self.wall_clock_ns += 1;
        self.wall_clock_ns
    }

    pub fn inputs(&self, operation: usize, sources: &[SourceVersion], parameter: u32) -> SimInputs {
        let SimOperation {
            project,
            takes_parameter,
            is_no_op,
            ..
        } = self.operations[operation];
        SimInputs {
            source: sources[project],
            parameter: if takes_parameter && !is_no_op { parameter } else { 0 },
        }
    }

    /// What a cache id covers.
    pub fn all_inputs(&self, operation: usize, sources: &[SourceVersion], parameter: u32) -> Vec<SimInputs> {
        let transitive_dependencies = self.operations[operation].transitive_dependencies.iter();
        transitive_dependencies
            .chain([&operation])
            .map(|&it| self.inputs(it, sources, parameter))
            .collect()
    }

    /// What the script makes of the disk as it is now. Of a project with no script it reads the sources.
    pub fn execute(&self, operation: usize, parameter: u32) -> Rc<Product> {
        let read = |&transitive_dependencies: &usize| match self.operations[transitive_dependencies].is_no_op {
            true => self.clean_build(transitive_dependencies, &self.sources, parameter),
            false => self.files[transitive_dependencies].output.clone(),
        };
        let read = self.operations[operation]
            .transitive_dependencies
            .iter()
            .map(read)
            .collect();
        Rc::new(Product {
            inputs: self.inputs(operation, &self.sources, parameter),
            read,
        })
    }

    pub fn clean_build(&self, operation: usize, sources: &[SourceVersion], parameter: u32) -> SimOutput {
        let SimOperation {
            transitive_dependencies,
            is_no_op,
            ..
        } = &self.operations[operation];
        let read = transitive_dependencies
            .iter()
            .filter(|_| !is_no_op)
            .map(|&it| self.clean_build(it, sources, parameter))
            .collect();
        Some(Rc::new(Product {
            inputs: self.inputs(operation, sources, parameter),
            read,
        }))
    }

    pub fn write_output(&mut self, operation: usize, output: SimOutput) {
        self.files[operation].output = output;
        self.files[operation].output_written_ns = self.now_ns();
    }

    pub fn write_skip_file(&mut self, operation: usize, inputs: SimInputs) {
        self.files[operation].skip_file = Some(SimSkipFile {
            inputs,
            written_ns: self.now_ns(),
        });
    }

    pub fn save_record(&mut self, operation: usize, record: Record) {
        let OperationFiles {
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
    pub fn check(&self, operation: usize, adoptable: Option<SimInputs>) -> DiskCheck {
        let files = &self.files[operation];
        let stored = files.record.unwrap_or_default();
        match files.skip_file {
            Some(SimSkipFile { inputs, written_ns })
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
