//! Encodes and decodes the socket's frames: a little-endian length, a type byte, and the payload.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::base::Stream;

const HEADER_BYTES: usize = 5;
pub const PAYLOAD_BYTES_MAX: usize = 16 * 1024 * 1024;

/// A request with its environment.
const USUAL_FRAME_BYTES: usize = 8 * 1024;

const CONTROL: u8 = 1;
const STDOUT: u8 = 2;
const STDERR: u8 = 3;
const STDIN: u8 = 4;
const EVENT: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A [`super::Message`] as JSON.
    Control(&'a [u8]),
    /// Output of the request itself, or of the operation that `id` names.
    Log {
        stream: Stream,
        id: &'a str,
        bytes: &'a [u8],
    },
    Stdin {
        id: &'a str,
        bytes: &'a [u8],
    },
    Event(&'a [u8]),
}

/// A breach of the protocol, which ends the connection.
#[derive(Debug, PartialEq, Eq)]
pub struct ProtocolError {
    pub code: &'static str,
    pub message: String,
}

impl ProtocolError {
    pub fn control(message: impl Display) -> Self {
        Self {
            code: "malformedControlMessage",
            message: message.to_string(),
        }
    }

    fn payload(message: &str) -> Self {
        Self {
            code: "malformedPayload",
            message: message.into(),
        }
    }
}

impl Display for ProtocolError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.message, self.code)
    }
}

impl Frame<'_> {
    pub fn encode(self) -> Vec<u8> {
        let (kind, id, bytes) = match self {
            Self::Control(bytes) => (CONTROL, None, bytes),
            Self::Log {
                stream: Stream::Stdout,
                id,
                bytes,
            } => (STDOUT, Some(id), bytes),
            Self::Log {
                stream: Stream::Stderr,
                id,
                bytes,
            } => (STDERR, Some(id), bytes),
            Self::Stdin { id, bytes } => (STDIN, Some(id), bytes),
            Self::Event(bytes) => (EVENT, None, bytes),
        };

        // An id comes after its length, and is cut short if that would not fit.
        let id = id.map(|id| &id.as_bytes()[..id.floor_char_boundary(u16::MAX.into())]);
        let length = match id {
            Some(id) => size_of::<u16>() + id.len() + bytes.len(),
            None => bytes.len(),
        };

        let mut frame = Vec::with_capacity(HEADER_BYTES + length);
        frame.extend((length as u32).to_le_bytes());
        frame.push(kind);
        if let Some(id) = id {
            frame.extend((id.len() as u16).to_le_bytes());
            frame.extend(id);
        }
        frame.extend(bytes);
        frame
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("messages hold only text, numbers and maps with text keys")
}

/// Cuts received bytes into frames. It grows with what arrives, never with a declared length.
#[derive(Default)]
pub struct FrameDecoder {
    bytes: Vec<u8>,
    consumed: usize,
}

impl FrameDecoder {
    /// Where to append what arrives.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.bytes.drain(..self.consumed);
        self.consumed = 0;
        // With no room to spare, std reads 32 bytes at a time.
        self.bytes.reserve(USUAL_FRAME_BYTES);
        &mut self.bytes
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, ProtocolError> {
        let Some((header, rest)) = self.bytes[self.consumed..].split_first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let [length_bytes @ .., kind] = *header;
        let length = u32::from_le_bytes(length_bytes) as usize;

        if length > PAYLOAD_BYTES_MAX {
            let message = format!("a frame of {length} bytes is over the limit of {PAYLOAD_BYTES_MAX}");
            return Err(ProtocolError {
                code: "frameTooLarge",
                message,
            });
        }
        if !(CONTROL..=EVENT).contains(&kind) {
            return Err(ProtocolError {
                code: "unknownFrameType",
                message: format!("there is no frame type {kind}"),
            });
        }

        let Some(payload) = rest.get(..length) else {
            return Ok(None);
        };
        self.consumed += HEADER_BYTES + length;
        decode_payload(kind, payload).map(Some)
    }
}

fn decode_payload(kind: u8, payload: &[u8]) -> Result<Frame<'_>, ProtocolError> {
    match kind {
        CONTROL => Ok(Frame::Control(payload)),
        EVENT => Ok(Frame::Event(payload)),
        STDIN => {
            let (id, bytes) = split_id(payload)?;
            Ok(Frame::Stdin { id, bytes })
        }
        _ => {
            let stream = if kind == STDOUT { Stream::Stdout } else { Stream::Stderr };
            let (id, bytes) = split_id(payload)?;
            Ok(Frame::Log { stream, id, bytes })
        }
    }
}

fn split_id(payload: &[u8]) -> Result<(&str, &[u8]), ProtocolError> {
    let overrun = || ProtocolError::payload("the id overruns its frame");
    let (&id_length, rest) = payload.split_first_chunk().ok_or_else(overrun)?;
    let (id, bytes) = rest
        .split_at_checked(u16::from_le_bytes(id_length).into())
        .ok_or_else(overrun)?;
    let id = str::from_utf8(id).map_err(|_| ProtocolError::payload("the id is not UTF-8"))?;
    Ok((id, bytes))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Feeds `bytes` in pieces of `step`, and returns the frames encoded again.
    fn decode(bytes: &[u8], step: usize) -> Result<Vec<Vec<u8>>, &'static str> {
        let mut decoder = FrameDecoder::default();
        let mut frames = Vec::new();
        for piece in bytes.chunks(step) {
            decoder.buffer().extend(piece);
            while let Some(frame) = decoder.next_frame().map_err(|error| error.code)? {
                frames.push(frame.encode());
            }
        }
        Ok(frames)
    }

    #[test]
    fn a_log_frame_has_the_layout_of_the_protocol() {
        let frame = Frame::Log {
            stream: Stream::Stdout,
            id: "r1",
            bytes: b"hi\n",
        };
        assert_eq!(frame.encode(), b"\x07\0\0\0\x02\x02\0r1hi\n");
    }

    #[test]
    fn a_bad_header_is_refused_before_its_payload_arrives() {
        assert_eq!(decode(b"\x01\0\0\x01\x01", 1), Err("frameTooLarge"));
        assert_eq!(decode(b"\x09\0\0\0\x06", 1), Err("unknownFrameType"));
        assert_eq!(decode(b"\x03\0\0\0\x04\x02\0r", 1), Err("malformedPayload"));
    }

    proptest! {
        #[test]
        fn frames_survive_any_cut(frames: Vec<(String, Vec<u8>)>, step in 1..64_usize) {
            let encoded: Vec<_> = frames.iter().map(|(id, bytes)| Frame::Stdin { id, bytes }.encode()).collect();
            prop_assert_eq!(decode(&encoded.concat(), step), Ok(encoded));
        }

        #[test]
        fn noise_decodes_the_same_however_it_is_cut(noise in prop::collection::vec(0..7_u8, 0..64), step in 1..9_usize) {
            prop_assert_eq!(decode(&noise, step), decode(&noise, usize::MAX));
        }
    }
}
