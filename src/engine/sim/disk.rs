//! A model of a repository on disk, which knows what every output was really made from.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::graph::SimGraph;
use super::observation::SimObservation;
use crate::engine::{Coverage, DiskCheck, Fingerprint, Record, RecordState};

/// The content of a project's files.
pub type SourceVersion = u32;
/// Its scripts fail.
pub const BROKEN: SourceVersion = 1;
/// Its scripts write to stderr.
pub const WARNING: SourceVersion = 2;
/// It has the interface of version 0.
pub const OTHER_BODY: SourceVersion = 5;
/// It differs from version 0 only in a file that no script reads.
pub const OTHER_README: SourceVersion = 6;

/// The version that stands for all that look the same to the project's own scripts.
pub fn as_read(source: SourceVersion) -> SourceVersion {
    if source == OTHER_README { 0 } else { source }
}

/// The version that stands for all with the same interface.
pub fn as_interface(source: SourceVersion) -> SourceVersion {
    if source == OTHER_BODY { 0 } else { as_read(source) }
}

/// The own inputs of one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SimInputs {
    pub source: SourceVersion,
    pub parameter: u32,
}

/// `None` is missing, damaged or half written.
pub type SimOutput = Option<Rc<Product>>;

/// What a script has made, told by what it was made from.
#[derive(Debug, PartialEq, Eq)]
pub struct Product {
    pub inputs: SimInputs,
    /// The outputs that the script found of its dependencies, direct or not. It does not see the edges themselves.
    pub read: BTreeMap<usize, Rc<Product>>,
    /// The shared file, if the script has read it.
    pub shared: Option<SourceVersion>,
    /// Whether it is only that part of an output, which says nothing of what the script has read.
    pub is_interface: bool,
}

impl Product {
    fn interface(&self) -> Rc<Self> {
        Rc::new(Self {
            inputs: SimInputs {
                source: as_interface(self.inputs.source),
                ..self.inputs
            },
            read: BTreeMap::new(),
            shared: None,
            is_interface: true,
        })
    }

    /// Whether the two are the same but for the shared file, of which a cache id says nothing.
    pub fn has_same_sources(&self, other: &Self) -> bool {
        let mut pairs = self.read.values().zip(other.read.values());
        self.inputs == other.inputs
            && self.read.keys().eq(other.read.keys())
            && pairs.all(|(ours, theirs)| ours.has_same_sources(theirs))
    }
}

pub struct SimCacheEntry {
    pub product: Rc<Product>,
    /// Of the observation that it carries.
    pub coverage: Option<Coverage>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SimSkipFile {
    pub inputs: SimInputs,
    pub written_ns: i64,
    /// `None` in a file of native Rush.
    pub dependencies_hash: Option<Fingerprint>,
    output_written_ns: i64,
}

#[derive(Clone, Default)]
pub struct SimulatedFiles {
    pub output: SimOutput,
    output_written_ns: i64,
    pub skip_file: Option<SimSkipFile>,
    pub record: Option<SimRecord>,
    pub observation: Option<SimObservation>,
}

/// A record, with the files as they were when it was stored.
#[derive(Clone, Copy, Default)]
pub struct SimRecord {
    pub record: Record,
    output_written_ns: i64,
    skip_file: Option<SimSkipFile>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct SimCacheKey {
    pub operation: usize,
    /// The inputs and the direct dependencies of the operation, and of all that it depends on.
    closure: Vec<(SimInputs, Vec<usize>)>,
}

pub struct Disk {
    pub graph: SimGraph,
    /// By project.
    pub sources: Vec<SourceVersion>,
    /// A file outside all projects.
    pub shared: SourceVersion,
    /// By operation.
    pub files: Vec<SimulatedFiles>,
    pub cache: HashMap<SimCacheKey, SimCacheEntry>,
    /// Each with its operation, and the engine's hash of what no observation shows.
    pub entries_by_observation: Vec<(usize, Fingerprint, Rc<Product>)>,
    pub was_built_natively: bool,
    wall_clock_ns: i64,
}

impl Disk {
    pub fn new(graph: SimGraph) -> Self {
        Self {
            sources: vec![0; graph.projects.len()],
            files: vec![SimulatedFiles::default(); graph.operations.len()],
            shared: 0,
            graph,
            cache: HashMap::new(),
            entries_by_observation: Vec::new(),
            was_built_natively: false,
            wall_clock_ns: 0,
        }
    }

    /// No two readings of the clock are equal.
    pub fn now_ns(&mut self) -> i64 {
        self.wall_clock_ns += 1;
        self.wall_clock_ns
    }

    pub fn inputs(&self, operation: usize, sources: &[SourceVersion], parameter: u32) -> SimInputs {
        let operation = &self.graph.operations[operation];
        let gets_parameter = operation.takes_parameter && !operation.is_no_op;
        SimInputs {
            source: sources[operation.project],
            parameter: if gets_parameter { parameter } else { 0 },
        }
    }

    pub fn cache_key(&self, operation: usize, sources: &[SourceVersion], parameter: u32) -> SimCacheKey {
        let mut closure = Vec::new();
        for member in self.graph.closure(operation) {
            let dependencies = self.graph.operations[member].dependencies.clone();
            closure.push((self.inputs(member, sources, parameter), dependencies));
        }
        SimCacheKey { operation, closure }
    }

    /// What the script makes of the disk as it is now. Of a project with no script it reads the sources.
    pub fn execute(&self, operation: usize, parameter: u32) -> Rc<Product> {
        let mut read = BTreeMap::new();
        for &dependency in &self.graph.operations[operation].transitive_dependencies {
            let output = if self.graph.operations[dependency].is_no_op {
                Some(self.clean_build(dependency, &self.sources, parameter))
            } else {
                self.files[dependency].output.clone()
            };
            if let Some(product) = output {
                read.insert(dependency, product);
            }
        }
        self.product(operation, self.inputs(operation, &self.sources, parameter), read)
    }

    /// What a build of these sources in a fresh checkout makes.
    pub fn clean_build(&self, operation: usize, sources: &[SourceVersion], parameter: u32) -> Rc<Product> {
        let mut read = BTreeMap::new();
        if !self.graph.operations[operation].is_no_op {
            for &dependency in &self.graph.operations[operation].transitive_dependencies {
                read.insert(dependency, self.clean_build(dependency, sources, parameter));
            }
        }
        self.product(operation, self.inputs(operation, sources, parameter), read)
    }

    fn product(&self, operation: usize, mut inputs: SimInputs, mut read: BTreeMap<usize, Rc<Product>>) -> Rc<Product> {
        let operation = &self.graph.operations[operation];
        inputs.source = as_read(inputs.source);
        if operation.reads_interfaces {
            for product in read.values_mut() {
                *product = product.interface();
            }
        }
        let reads_shared_file = operation.reads_shared_file && !operation.is_no_op;
        Rc::new(Product {
            inputs,
            read,
            shared: reads_shared_file.then_some(self.shared),
            is_interface: false,
        })
    }

    pub fn write_output(&mut self, operation: usize, output: SimOutput) {
        self.files[operation].output = output;
        self.files[operation].output_written_ns = self.now_ns();
    }

    pub fn write_skip_file(&mut self, operation: usize, inputs: SimInputs, dependencies_hash: Option<Fingerprint>) {
        let written_ns = self.now_ns();
        let files = &mut self.files[operation];
        files.skip_file = Some(SimSkipFile {
            inputs,
            written_ns,
            dependencies_hash,
            output_written_ns: files.output_written_ns,
        });
    }

    pub fn touch_skip_file(&mut self, operation: usize) {
        let now_ns = self.now_ns();
        if let Some(file) = &mut self.files[operation].skip_file {
            file.written_ns = now_ns;
        }
    }

    pub fn save_record(&mut self, operation: usize, record: Record) {
        let files = &mut self.files[operation];
        files.record = Some(SimRecord {
            record,
            output_written_ns: files.output_written_ns,
            skip_file: files.skip_file,
        });
    }

    /// Whether the operation has a skip file that its record does not know of.
    pub fn has_foreign_skip_file(&self, operation: usize) -> bool {
        let files = &self.files[operation];
        files.skip_file.is_some() && files.skip_file != files.record.unwrap_or_default().skip_file
    }

    /// `adoptable` is what a skip file must say, where skip files count.
    pub fn check(&self, operation: usize, adoptable: Option<SimInputs>) -> DiskCheck {
        let files = &self.files[operation];
        let stored = files.record.unwrap_or_default();

        if let Some(file) = files.skip_file
            && self.has_foreign_skip_file(operation)
            && adoptable == Some(file.inputs)
        {
            match file.dependencies_hash {
                None => DiskCheck::SkipFile {
                    written_ns: file.written_ns,
                },
                Some(_) if file.output_written_ns != files.output_written_ns => {
                    DiskCheck::Invalid(RecordState::OutputsDamaged)
                }
                Some(dependencies_hash) => DiskCheck::OwnSkipFile {
                    dependencies_hash,
                    changed_ns: file.written_ns,
                },
            }
        } else if files.skip_file != stored.skip_file {
            DiskCheck::Invalid(RecordState::ChangedByNativeRush)
        } else if files.output_written_ns != stored.output_written_ns {
            DiskCheck::Invalid(RecordState::OutputsDamaged)
        } else if stored.record.state == RecordState::Reusable {
            DiskCheck::Intact
        } else {
            DiskCheck::Invalid(stored.record.state)
        }
    }
}
