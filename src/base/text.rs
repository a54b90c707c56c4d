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
    /// The byte that would be the second half of the line ending just seen.
    line_ending_rest: Option<u8>,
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
            joined = [&mem::take(&mut self.undecoded), bytes].concat();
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
            if index > 0 && self.line_ending_rest.take() != Some(b'\r') {
                self.emit("\n", output);
                self.line_ending_rest = Some(b'\n');
            }
            if !piece.is_empty() {
                let after_return = self.line_ending_rest == Some(b'\n');
                let piece = piece.strip_prefix('\n').filter(|_| after_return).unwrap_or(piece);
                self.emit(piece, output);
                self.line_ending_rest = piece.ends_with('\n').then_some(b'\r');
            }
        }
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
            let mut characters = text.chars();
            let Some(character) = characters.next() else { return };
            match (self.held.len(), character) {
                (0, _) | (1, '[') | (2..SEQUENCE_BYTES_MAX, ' '..='?') => self.held.push(character),
                (2.., '@'..='~') => self.held.clear(),
                _ => {
                    self.finish(output);
                    continue;
                }
            }
            text = characters.as_str();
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
