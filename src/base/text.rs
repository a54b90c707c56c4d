//! Turns a script's output into the text that Rush shows and logs, wherever the writes happen to be cut.

use std::mem;

const ESCAPE: char = '\x1b';
/// Far longer than any real control sequence, so that one which never ends cannot grow memory.
const SEQUENCE_BYTES_MAX: usize = 256;

/// The state of one stream. Bytes that are not UTF-8 become U+FFFD, and CR, CRLF and LFCR become LF.
#[derive(Default)]
pub struct TextNormalizer {
    /// The start of a character whose other bytes have not arrived.
    undecoded: Vec<u8>,
    /// The character that would be the second half of the line ending just seen.
    line_ending_rest: Option<char>,
    colors: Option<ColorRemover>,
}

impl TextNormalizer {
    pub fn keeping_colors() -> Self {
        Self::default()
    }

    pub fn removing_colors() -> Self {
        Self {
            colors: Some(ColorRemover::default()),
            ..Self::default()
        }
    }

    /// Appends to `output` all that is certain so far.
    pub fn push(&mut self, bytes: &[u8], output: &mut String) {
        let joined;
        let bytes = if self.undecoded.is_empty() {
            bytes
        } else {
            joined = [self.undecoded.as_slice(), bytes].concat();
            self.undecoded.clear();
            &joined
        };

        let (whole, cut) = bytes.split_at(cut_character_start(bytes));
        self.undecoded.extend_from_slice(cut);
        self.push_text(&String::from_utf8_lossy(whole), output);
    }

    /// Appends what was held back. It adds no final newline.
    pub fn finish(&mut self, output: &mut String) {
        let rest = mem::take(&mut self.undecoded);
        self.push_text(&String::from_utf8_lossy(&rest), output);
        if let Some(colors) = &mut self.colors {
            colors.finish(output);
        }
    }

    fn push_text(&mut self, text: &str, output: &mut String) {
        for (index, piece) in text.split('\r').enumerate() {
            if index > 0 {
                self.push_carriage_return(output);
            }
            if !piece.is_empty() {
                self.push_without_carriage_return(piece, output);
            }
        }
    }

    fn push_carriage_return(&mut self, output: &mut String) {
        if self.line_ending_rest == Some('\r') {
            self.line_ending_rest = None;
        } else {
            self.emit("\n", output);
            self.line_ending_rest = Some('\n');
        }
    }

    fn push_without_carriage_return(&mut self, mut text: &str, output: &mut String) {
        if self.line_ending_rest == Some('\n') {
            text = text.strip_prefix('\n').unwrap_or(text);
        }
        self.emit(text, output);
        self.line_ending_rest = if text.ends_with('\n') { Some('\r') } else { None };
    }

    fn emit(&mut self, text: &str, output: &mut String) {
        match &mut self.colors {
            Some(colors) => colors.push(text, output),
            None => output.push_str(text),
        }
    }
}

/// Where a character starts that more bytes could complete, or else the length.
fn cut_character_start(bytes: &[u8]) -> usize {
    let is_cut = |error: std::str::Utf8Error| error.valid_up_to() == 0 && error.error_len().is_none();
    (bytes.len().saturating_sub(3)..bytes.len())
        .find(|&start| str::from_utf8(&bytes[start..]).is_err_and(is_cut))
        .unwrap_or(bytes.len())
}

/// Drops ECMA-48 control sequences (`ESC [` up to a final byte): colours, and cursor movements too.
#[derive(Default)]
pub struct ColorRemover {
    /// What may turn out to be a sequence.
    held: String,
}

impl ColorRemover {
    pub fn push(&mut self, mut text: &str, output: &mut String) {
        loop {
            if self.held.is_empty() {
                let (plain, rest) = text.split_at(text.find(ESCAPE).unwrap_or(text.len()));
                output.push_str(plain);
                text = rest;
            }
            let Some(character) = text.chars().next() else { return };

            let continues_sequence = match self.held.len() {
                0 => character == ESCAPE,
                1 => character == '[',
                length => length < SEQUENCE_BYTES_MAX && matches!(character, ' '..='?'),
            };
            let ends_sequence = self.held.len() >= 2 && matches!(character, '@'..='~');
            if continues_sequence {
                self.held.push(character);
            } else if ends_sequence {
                self.held.clear();
            } else {
                // It was no sequence. The character is looked at again, since it may start one.
                self.finish(output);
                continue;
            }
            text = &text[character.len_utf8()..];
        }
    }

    /// Appends the start of a sequence that never ended.
    pub fn finish(&mut self, output: &mut String) {
        output.push_str(&self.held);
        self.held.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(input: &[u8], new_normalizer: fn() -> TextNormalizer, expected: &str) {
        for write_bytes in 1..=input.len() {
            let mut normalizer = new_normalizer();
            let mut output = String::new();
            for bytes in input.chunks(write_bytes) {
                normalizer.push(bytes, &mut output);
            }
            normalizer.finish(&mut output);
            assert_eq!(output, expected, "in writes of {write_bytes} bytes");
        }
    }

    #[test]
    fn line_endings_become_one_line_feed() {
        check(b"a\r\nb\rc\nd\n\re", TextNormalizer::keeping_colors, "a\nb\nc\nd\ne");
        check(b"\r\r\n\r\n\n\n", TextNormalizer::keeping_colors, "\n\n\n\n\n");
    }

    #[test]
    fn only_invalid_bytes_are_replaced() {
        check("é😀～\0".as_bytes(), TextNormalizer::keeping_colors, "é😀～\0");
        check(
            b"a\xffb\xe2\x82c\xf0\x9f",
            TextNormalizer::keeping_colors,
            "a\u{fffd}b\u{fffd}c\u{fffd}",
        );
    }

    #[test]
    fn only_whole_control_sequences_are_removed() {
        check(b"\x1b[1;31mred\x1b[0m\x1b[2K!", TextNormalizer::removing_colors, "red!");
        check(b"\x1b[31mred", TextNormalizer::keeping_colors, "\x1b[31mred");
        check(
            "\x1bc\x1b[3é\x1b[1\n\x1b[".as_bytes(),
            TextNormalizer::removing_colors,
            "\x1bc\x1b[3é\x1b[1\n\x1b[",
        );
        let endless = format!("\x1b[{}m", "1".repeat(SEQUENCE_BYTES_MAX));
        check(endless.as_bytes(), TextNormalizer::removing_colors, &endless);
    }
}
