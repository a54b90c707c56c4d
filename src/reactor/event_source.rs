//! Everything that can wake the loop, and its encoding as a mio token.
//!
//! Ids count up and are never reused, so a late event cannot reach a successor.

use mio::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChildId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventSource {
    Signals,
    Listener,
    FileEvents,
    /// The exit of a process that is not our child.
    ForeignExit,
    ChildSignal,
    Connection(ConnectionId),
    Child(ChildId, ChildDescriptor),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildDescriptor {
    Stdin,
    Stdout,
    Stderr,
    Exit,
}

const KIND_BITS: u32 = 4;

impl From<EventSource> for Token {
    fn from(source: EventSource) -> Self {
        let (kind, id) = match source {
            EventSource::Signals => (0, 0),
            EventSource::Listener => (1, 0),
            EventSource::FileEvents => (2, 0),
            EventSource::ForeignExit => (3, 0),
            EventSource::ChildSignal => (4, 0),
            EventSource::Connection(id) => (5, id.0),
            EventSource::Child(id, ChildDescriptor::Stdin) => (6, id.0),
            EventSource::Child(id, ChildDescriptor::Stdout) => (7, id.0),
            EventSource::Child(id, ChildDescriptor::Stderr) => (8, id.0),
            EventSource::Child(id, ChildDescriptor::Exit) => (9, id.0),
        };
        Token(id << KIND_BITS | kind)
    }
}

impl From<Token> for EventSource {
    fn from(Token(token): Token) -> Self {
        let id = token >> KIND_BITS;
        match token & ((1 << KIND_BITS) - 1) {
            0 => Self::Signals,
            1 => Self::Listener,
            2 => Self::FileEvents,
            3 => Self::ForeignExit,
            4 => Self::ChildSignal,
            5 => Self::Connection(ConnectionId(id)),
            6 => Self::Child(ChildId(id), ChildDescriptor::Stdin),
            7 => Self::Child(ChildId(id), ChildDescriptor::Stdout),
            8 => Self::Child(ChildId(id), ChildDescriptor::Stderr),
            _ => Self::Child(ChildId(id), ChildDescriptor::Exit),
        }
    }
}
