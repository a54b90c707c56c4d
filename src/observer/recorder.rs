//! Turns the calls of a run into its trace.
//!
//! A call that only reads is recorded at its start, from what the recorder itself finds at the path. One that changes
//! something is recorded at its end, which costs a second stop.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;

use super::network::{Network, is_user_database};
use super::path_table::{PATHS_MAX, PathTable, ResolvedPath};
use super::resolver::Resolver;
use super::trace::{Hindrance, Trace, TraceGap};
use crate::base::regular_file;
use crate::platform::tracing::{self, Call, CallPath, OpenFlags, SocketAddress, SocketId, Tracee};

/// The kernel's limits on a `#!` line, and on a chain of them.
const INTERPRETER_LINE_BYTES_MAX: u64 = 256;
const INTERPRETERS_MAX: usize = 5;

pub struct Recorder {
    /// All but its paths.
    trace: Trace,
    table: PathTable,
    resolver: Resolver,
    network: Network,
    unfinished: HashMap<Tracee, UnfinishedCall>,
    may_gain_rights: bool,
    /// We then look at no more paths: one may lead to a process that is stopped until we have finished looking.
    may_serve_file_system: bool,
}

/// What a call means if it succeeds.
enum UnfinishedCall {
    /// If it fails, it has looked at these paths.
    Files(Vec<(ResolvedPath, Effect)>),
    BindAbstract(Vec<u8>),
    ConnectOutside(SocketId, String),
    GetSocketError {
        socket: SocketId,
        answer_address: u64,
    },
    Gap(TraceGap),
}

#[derive(Clone, Copy)]
enum Effect {
    Open,
    Change,
    SetTimes,
    OpenAndChange,
    /// It is opened only for writing, and without truncation.
    KeepAndChange,
    Append,
    CreateToAppend,
    Empty,
    Replace,
    MoveAway,
}

impl Recorder {
    pub fn new() -> Self {
        Self {
            trace: Trace::default(),
            table: PathTable::new(PATHS_MAX),
            resolver: Resolver::default(),
            network: Network::default(),
            unfinished: HashMap::new(),
            may_gain_rights: tracing::may_gain_rights(),
            may_serve_file_system: false,
        }
    }

    /// Returns whether it needs [`Self::end_call`] too.
    pub fn start_call(&mut self, tracee: Tracee, call: Call) -> bool {
        self.end_call(tracee, None);
        let Some(unfinished) = self.record(tracee, call) else {
            return false;
        };
        if let UnfinishedCall::Files(effects) = &unfinished {
            for (resolved, _) in effects {
                self.table.note_found(resolved);
            }
        }
        self.unfinished.insert(tracee, unfinished);
        true
    }

    fn record(&mut self, tracee: Tracee, call: Call) -> Option<UnfinishedCall> {
        match call {
            Call::Harmless => {}
            _ if self.may_serve_file_system && !matches!(call, Call::Trace) => {}
            Call::Look(path) => {
                let resolved = self.resolve(tracee, path);
                self.table.look_at(&resolved);
            }
            Call::List(path) => {
                let resolved = self.resolve(tracee, path);
                self.table.list(&resolved);
            }
            Call::Execute(path) => self.execute(tracee, path),
            Call::Open(path, flags) => return self.open(tracee, path, flags),
            Call::Create(path) => return self.create(tracee, path),
            Call::Remove(path) => return self.change_existing(tracee, path, Effect::Replace),
            Call::Truncate { path, length: 0 } => return self.change_existing(tracee, path, Effect::Empty),
            Call::Truncate { path, .. } => return self.change_existing(tracee, path, Effect::KeepAndChange),
            Call::SetAttributes(path) => return self.change_existing(tracee, path, Effect::Change),
            Call::SetTimes(path) => return self.change_existing(tracee, path, Effect::SetTimes),
            Call::Rename { from, to, is_exchange } => {
                let from = self.resolve(tracee, from);
                let to = self.resolve(tracee, to);
                return Some(UnfinishedCall::Files(rename_effects(from, to, is_exchange)));
            }
            Call::HardLink { from, to } => {
                let from = (self.resolve(tracee, from), Effect::Open);
                let to = (self.resolve(tracee, to), Effect::Replace);
                return Some(UnfinishedCall::Files(vec![from, to]));
            }

            Call::Bind(_, SocketAddress::Path(path)) => return self.create(tracee, path),
            Call::Bind(_, SocketAddress::Abstract(name)) => return Some(UnfinishedCall::BindAbstract(name)),
            Call::Bind(socket, SocketAddress::Internet(_)) | Call::Listen(socket) => self.network.note_bound(socket),
            Call::Bind(_, SocketAddress::Nobody | SocketAddress::OtherFamily(_)) => {}
            Call::Connect(socket, address) => {
                let address = self.outside_address(tracee, socket, address)?;
                return Some(UnfinishedCall::ConnectOutside(socket, address));
            }
            Call::Send(socket, addresses) => {
                let mut addresses = addresses.into_iter();
                let address = addresses.find_map(|address| self.outside_address(tracee, socket, address))?;
                return Some(UnfinishedCall::Gap(TraceGap::OutsideProcess { address }));
            }
            Call::GetSocketError { socket, answer_address } => {
                if self.network.is_connecting(socket) {
                    return Some(UnfinishedCall::GetSocketError { socket, answer_address });
                }
            }

            Call::Trace => {
                let program = tracee.program();
                self.trace.hindered.get_or_insert(Hindrance::Traces { program });
            }
            Call::Unknown(name) => return Some(UnfinishedCall::Gap(TraceGap::UnknownCall { name })),
            Call::Unreadable(call) => {
                let name = format!("{call} by {}", tracee.program());
                self.note_gap(TraceGap::UnknownCall { name });
            }
            Call::Foreign => {
                let name = "a 32-bit call".to_owned();
                self.note_gap(TraceGap::UnknownCall { name });
            }
        }
        None
    }

    fn resolve(&mut self, tracee: Tracee, path: CallPath) -> ResolvedPath {
        self.resolver.resolve(tracee, path, &mut self.table)
    }

    fn open(&mut self, tracee: Tracee, path: CallPath, flags: OpenFlags) -> Option<UnfinishedCall> {
        let resolved = self.resolve(tracee, path);
        if resolved.path.as_os_str() == "/dev/tty" && !flags.is_terminal_probe() {
            self.trace.opened_terminal = true;
        }
        if resolved.path.as_os_str() == "/dev/fuse" {
            self.may_serve_file_system = true;
            let name = "a FUSE mount".to_owned();
            self.note_gap(TraceGap::UnknownCall { name });
        }
        if !resolved.is_recorded() {
            return None;
        }

        if !resolved.exists() && flags.may_create() && !flags.only_looks() {
            let effect = if flags.only_appends() {
                Effect::CreateToAppend
            } else {
                Effect::Replace
            };
            return Some(UnfinishedCall::Files(vec![(resolved, effect)]));
        }
        let opens_content = !flags.only_looks() && !flags.must_create();
        if opens_content && resolved.is_fifo() && !self.table.is_replaced(&resolved) {
            let address = resolved.path.to_string_lossy().into_owned();
            self.note_gap(TraceGap::OutsideProcess { address });
        }
        if !opens_content || !resolved.is_file() {
            self.table.look_at(&resolved);
            return None;
        }

        let effect = if flags.truncates() {
            Effect::Empty
        } else if !flags.writes() {
            self.table.open(&resolved);
            return None;
        } else if flags.reads() {
            Effect::OpenAndChange
        } else if flags.only_appends() {
            Effect::Append
        } else {
            Effect::KeepAndChange
        };
        Some(UnfinishedCall::Files(vec![(resolved, effect)]))
    }

    /// The kernel opens the interpreter of a `#!` line itself, without a call.
    fn execute(&mut self, tracee: Tracee, mut path: CallPath) {
        for _ in 0..=INTERPRETERS_MAX {
            let program = self.resolve(tracee, path);
            if !program.is_file() {
                self.table.look_at(&program);
                return;
            }
            self.table.open(&program);
            let Some(Ok(interpreter)) = interpreter_of(&program).map(|path| tracee.path(&path)) else {
                self.check_rights(tracee, &program);
                return;
            };
            path = interpreter;
        }
    }

    fn check_rights(&mut self, tracee: Tracee, program: &ResolvedPath) {
        if self.may_gain_rights
            && let Some(file) = &program.metadata
            && tracing::gains_rights(tracee, &program.path, file)
        {
            let program = program.path.file_name().unwrap_or_default();
            let program = program.to_string_lossy().into_owned();
            self.trace.hindered.get_or_insert(Hindrance::GainsRights { program });
        }
    }

    fn create(&mut self, tracee: Tracee, mut path: CallPath) -> Option<UnfinishedCall> {
        path.follows_link = false;
        let resolved = self.resolve(tracee, path);
        if resolved.exists() {
            self.table.look_at(&resolved);
            return None;
        }
        Some(UnfinishedCall::Files(vec![(resolved, Effect::Replace)]))
    }

    fn change_existing(&mut self, tracee: Tracee, path: CallPath, effect: Effect) -> Option<UnfinishedCall> {
        let resolved = self.resolve(tracee, path);
        if !resolved.exists() {
            self.table.look_at(&resolved);
            return None;
        }
        // Nothing more is recorded of the run's own file. The resolver must still hear of folders and links.
        if resolved.is_file() && self.table.is_replaced(&resolved) {
            return None;
        }
        Some(UnfinishedCall::Files(vec![(resolved, effect)]))
    }

    /// `None` if it leads to the tree itself, or to nobody.
    fn outside_address(&mut self, tracee: Tracee, socket: SocketId, address: SocketAddress) -> Option<String> {
        match address {
            SocketAddress::Nobody => None,
            SocketAddress::Path(path) => {
                let resolved = self.resolve(tracee, path);
                if self.table.is_replaced(&resolved) || is_user_database(&resolved) {
                    return None;
                }
                self.table.look_at(&resolved);
                Some(resolved.path.to_string_lossy().into_owned())
            }
            SocketAddress::Abstract(name) if self.network.is_own_abstract_name(&name) => None,
            // Such a name is all that guards some sockets.
            SocketAddress::Abstract(_) => Some("an abstract Unix socket".to_owned()),
            SocketAddress::Internet(address) => {
                self.network.note_sender(socket);
                self.network.is_outside(tracee, address).then(|| address.to_string())
            }
            SocketAddress::OtherFamily(family) => Some(format!("a socket of address family {family}")),
        }
    }

    /// A call whose result is not known counts as a success.
    pub fn end_call(&mut self, tracee: Tracee, result: Option<Result<(), Errno>>) {
        let Some(call) = self.unfinished.remove(&tracee) else {
            return;
        };
        match (call, result.unwrap_or(Ok(()))) {
            (UnfinishedCall::Files(effects), Ok(())) => {
                for (resolved, effect) in effects {
                    self.apply(&resolved, effect);
                }
            }
            (UnfinishedCall::Files(effects), Err(_)) => {
                for (resolved, _) in effects {
                    self.table.look_at(&resolved);
                }
            }
            (UnfinishedCall::ConnectOutside(socket, address), result) => {
                if let Some(address) = self.network.end_connect(socket, address, result) {
                    self.note_gap(TraceGap::OutsideProcess { address });
                }
            }
            (UnfinishedCall::GetSocketError { socket, answer_address }, Ok(())) => {
                let answer = tracee.read_bytes(answer_address).map(i32::from_ne_bytes);
                if result.is_some() && answer.is_ok_and(|error| is_connect_failure(Errno::from_raw(error))) {
                    self.network.note_connect_failed(socket);
                }
            }
            (UnfinishedCall::BindAbstract(name), Ok(())) => self.network.note_abstract_name(name),
            (UnfinishedCall::Gap(gap), Ok(())) => self.note_gap(gap),
            (_, Err(_)) => {}
        }
    }

    fn apply(&mut self, resolved: &ResolvedPath, effect: Effect) {
        match effect {
            Effect::Open => self.table.open(resolved),
            Effect::Change => self.table.change(resolved),
            Effect::SetTimes => self.table.set_times(resolved),
            Effect::OpenAndChange => {
                self.table.open(resolved);
                self.table.change(resolved);
            }
            Effect::KeepAndChange => {
                self.table.keep_content(resolved);
                self.table.change(resolved);
            }
            Effect::Append => {
                self.table.append(resolved);
                self.apply(resolved, Effect::KeepAndChange);
            }
            Effect::CreateToAppend => self.table.create_to_append(resolved),
            Effect::Empty => self.table.empty(resolved),
            Effect::Replace => {
                self.table.replace(resolved);
                self.resolver.forget(&resolved.path);
            }
            Effect::MoveAway => {
                self.table.open(resolved);
                if resolved.is_folder() {
                    self.table.list(resolved);
                }
                self.apply(resolved, Effect::Replace);
            }
        }
    }

    fn note_gap(&mut self, gap: TraceGap) {
        self.trace.opaque.get_or_insert(gap);
    }

    pub fn finish(mut self) -> Trace {
        let in_calls: Vec<_> = self.unfinished.keys().copied().collect();
        for tracee in in_calls {
            self.end_call(tracee, None);
        }
        if let Some(address) = self.network.first_unfailed_attempt() {
            self.note_gap(TraceGap::OutsideProcess { address });
        }
        if let Some(gap) = self.table.gap.take() {
            self.note_gap(gap);
        }
        self.trace.paths = self.table.into_paths();
        self.trace
    }
}

/// Other errors, such as a reset, can come after the connection was made.
fn is_connect_failure(error: Errno) -> bool {
    matches!(
        error,
        Errno::ECONNREFUSED | Errno::ENETUNREACH | Errno::EHOSTUNREACH | Errno::ETIMEDOUT
    )
}

/// All that moves away comes first, since the same paths are replaced in an exchange.
fn rename_effects(from: ResolvedPath, to: ResolvedPath, is_exchange: bool) -> Vec<(ResolvedPath, Effect)> {
    let mut sources = Vec::new();
    let mut destinations = Vec::new();
    let mut moves = vec![(from.path.clone(), to.path.clone())];
    if is_exchange {
        moves.push((to.path, from.path));
    }
    while let Some((from, to)) = moves.pop()
        && sources.len() <= PATHS_MAX
    {
        let source = ResolvedPath::at(from);
        if source.is_folder() {
            for entry in source.path.read_dir().into_iter().flatten().flatten() {
                moves.push((entry.path(), to.join(entry.file_name())));
            }
        }
        sources.push((source, Effect::MoveAway));
        destinations.push((ResolvedPath::at(to), Effect::Replace));
    }
    sources.append(&mut destinations);
    sources
}

/// The path in the `#!` line of an executable file.
fn interpreter_of(program: &ResolvedPath) -> Option<Vec<u8>> {
    if program.metadata.as_ref()?.mode() & 0o111 == 0 {
        return None;
    }
    let mut start = Vec::with_capacity(INTERPRETER_LINE_BYTES_MAX as usize);
    let file = regular_file::open(&program.path).ok()?;
    file.take(INTERPRETER_LINE_BYTES_MAX).read_to_end(&mut start).ok()?;

    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(|byte| b" \t\0".contains(byte));
    words.find(|word| !word.is_empty()).map(<[u8]>::to_vec)
}
