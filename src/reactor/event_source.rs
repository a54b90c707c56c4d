//! Everything that can wake the loop, and its encoding as a mio token.
//!
//! A token holds its id's generation, so a late event cannot reach whatever took over the slot.

use mio::Token;

use super::table::{TableId, TableKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChildId(TableKey);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(TableKey);

impl ConnectionId {
    /// 1 for the first connection that its table took, 2 for the next, and so on.
    pub fn number(self) -> u32 {
        self.0.generation
    }
}

impl TableId for ChildId {
    fn from_key(key: TableKey) -> Self {
        Self(key)
    }

    fn key(self) -> TableKey {
        self.0
    }
}

impl TableId for ConnectionId {
    fn from_key(key: TableKey) -> Self {
        Self(key)
    }

    fn key(self) -> TableKey {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventSource {
    Signals,
    Listener,
    FileEvents,
    /// The exit of a process that is not our child.
    ForeignExit,
    /// SIGCHLD, or the exit watch of an adopted child. Neither says which child has exited.
    ChildSignal,
    Connection(ConnectionId),
    Child(ChildId, ChildDescriptor),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildDescriptor {
    Stdin,
    Stdout,
    Stderr,
    ExitWatch,
}

// From its lowest bit, a token has the kind of source, the slot's index and the generation.
const KIND_BITS: u32 = 4;
/// Each slot holds a descriptor or a process, so the system's limits end a table long before this does.
const INDEX_BITS: u32 = 28;
const _: () = assert!(KIND_BITS + INDEX_BITS + u32::BITS <= usize::BITS);

const NO_KEY: TableKey = TableKey {
    generation: 0,
    index: 0,
};

impl From<EventSource> for Token {
    fn from(source: EventSource) -> Self {
        let (kind, key) = match source {
            EventSource::Signals => (0, NO_KEY),
            EventSource::Listener => (1, NO_KEY),
            EventSource::FileEvents => (2, NO_KEY),
            EventSource::ForeignExit => (3, NO_KEY),
            EventSource::ChildSignal => (4, NO_KEY),
            EventSource::Connection(id) => (5, id.key()),
            EventSource::Child(id, ChildDescriptor::Stdin) => (6, id.key()),
            EventSource::Child(id, ChildDescriptor::Stdout) => (7, id.key()),
            EventSource::Child(id, ChildDescriptor::Stderr) => (8, id.key()),
            EventSource::Child(id, ChildDescriptor::ExitWatch) => (9, id.key()),
        };
        let index = (key.index as usize) << KIND_BITS;
        let generation = (key.generation as usize) << (KIND_BITS + INDEX_BITS);
        Token(generation | index | kind)
    }
}

impl From<Token> for EventSource {
    fn from(Token(token): Token) -> Self {
        let key = TableKey {
            generation: (token >> (KIND_BITS + INDEX_BITS)) as u32,
            index: lowest_bits(token >> KIND_BITS, INDEX_BITS) as u32,
        };
        match lowest_bits(token, KIND_BITS) {
            0 => Self::Signals,
            1 => Self::Listener,
            2 => Self::FileEvents,
            3 => Self::ForeignExit,
            4 => Self::ChildSignal,
            5 => Self::Connection(ConnectionId(key)),
            6 => Self::Child(ChildId(key), ChildDescriptor::Stdin),
            7 => Self::Child(ChildId(key), ChildDescriptor::Stdout),
            8 => Self::Child(ChildId(key), ChildDescriptor::Stderr),
            _ => Self::Child(ChildId(key), ChildDescriptor::ExitWatch),
        }
    }
}

fn lowest_bits(number: usize, count: u32) -> usize {
    number & ((1 << count) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_keeps_the_kind_the_slot_and_the_generation() {
        let mut sources = vec![
            EventSource::Signals,
            EventSource::Listener,
            EventSource::FileEvents,
            EventSource::ForeignExit,
            EventSource::ChildSignal,
        ];
        for (generation, index) in [(1, 0), (u32::MAX, 0), (1, (1 << INDEX_BITS) - 1)] {
            let key = TableKey { generation, index };
            sources.push(EventSource::Connection(ConnectionId(key)));
            for descriptor in [
                ChildDescriptor::Stdin,
                ChildDescriptor::Stdout,
                ChildDescriptor::Stderr,
                ChildDescriptor::ExitWatch,
            ] {
                sources.push(EventSource::Child(ChildId(key), descriptor));
            }
        }

        for source in sources {
            assert_eq!(EventSource::from(Token::from(source)), source);
        }
    }
}
