//! Everything that can wake the loop, and its encoding as a mio token.
//!
//! Ids count up and are never reused, so a late event cannot reach a successor.

use mio::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChildId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Signals,
    Listener,
    FileEvents,
    /// The exit of a process that is not our child.
    ForeignExit,
    ChildSignal,
    Connection(ConnectionId),
    Child(ChildId, Part),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Stdin,
    Stdout,
    Stderr,
    Exit,
}

const KIND_BITS: u32 = 4;

impl From<Source> for Token {
    fn from(source: Source) -> Self {
        let (kind, id) = match source {
            Source::Signals => (0, 0),
            Source::Listener => (1, 0),
            Source::FileEvents => (2, 0),
            Source::ForeignExit => (3, 0),
            Source::ChildSignal => (4, 0),
            Source::Connection(id) => (5, id.0),
            Source::Child(id, Part::Stdin) => (6, id.0),
            Source::Child(id, Part::Stdout) => (7, id.0),
            Source::Child(id, Part::Stderr) => (8, id.0),
            Source::Child(id, Part::Exit) => (9, id.0),
        };
        Token(id << KIND_BITS | kind)
    }
}

impl From<Token> for Source {
    fn from(Token(token): Token) -> Self {
        let id = token >> KIND_BITS;
        match token & ((1 << KIND_BITS) - 1) {
            0 => Self::Signals,
            1 => Self::Listener,
            2 => Self::FileEvents,
            3 => Self::ForeignExit,
            4 => Self::ChildSignal,
            5 => Self::Connection(ConnectionId(id)),
            6 => Self::Child(ChildId(id), Part::Stdin),
            7 => Self::Child(ChildId(id), Part::Stdout),
            8 => Self::Child(ChildId(id), Part::Stderr),
            _ => Self::Child(ChildId(id), Part::Exit),
        }
    }
}
