//! Finds a checkout's path in outputs, which would then be wrong in any other checkout.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use percent_encoding::{AsciiSet, percent_encode};

use super::remote::ESCAPED_IN_PATH;
use crate::base::{Context, Result, regular_file};

/// What Node.js escapes in a `file:` URL, beside all that is not ASCII.
const ESCAPED_IN_URL: &AsciiSet = &ESCAPED_IN_PATH.add(b'%');
const BASE64_DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// Searches all that is written to it.
pub struct CheckoutPathSearch {
    spellings: AhoCorasick,
    /// The end of what came before, in which a match may start.
    window: Vec<u8>,
    pub has_found: bool,
}

impl CheckoutPathSearch {
    /// It knows the path as it is, in a URL, in JSON with escaped slashes, and in an inline source map.
    pub fn new(checkout: &Path) -> Result<Self> {
        let path = checkout.to_string_lossy();
        let mut spellings = vec![
            path.as_bytes().to_vec(),
            percent_encode(path.as_bytes(), ESCAPED_IN_URL).to_string().into_bytes(),
            path.replace('/', "\\/").into_bytes(),
        ];
        // Fewer digits would match by chance.
        if path.len() >= 8 {
            spellings.extend((0..3).map(|offset| base64_digits_within(path.as_bytes(), offset)));
        }
        Ok(Self {
            spellings: AhoCorasick::new(spellings).context(|| "cannot search for the checkout's path")?,
            window: Vec::new(),
            has_found: false,
        })
    }

    pub fn search_name(&mut self, name: &Path) {
        self.has_found |= self.spellings.is_match(name.as_os_str().as_encoded_bytes());
    }

    /// Whether any of these files, which are named from `folder`, has the path in its name or its content.
    pub fn finds_in_files<'a>(mut self, folder: &Path, files: impl IntoIterator<Item = &'a PathBuf>) -> Result<bool> {
        for name in files {
            self.search_name(name);
            let path = folder.join(name);
            regular_file::open(&path)
                .and_then(|mut file| io::copy(&mut file, &mut self))
                .context(|| format!("cannot read {}", path.display()))?;
            if self.has_found {
                break;
            }
        }
        Ok(self.has_found)
    }
}

impl Write for CheckoutPathSearch {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.has_found {
            self.window.extend(bytes);
            self.has_found = self.spellings.is_match(&self.window);
            let searched = self.window.len().saturating_sub(self.spellings.max_pattern_len());
            self.window.drain(..searched);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The digits that `bytes` alone decide, in the base64 of a text in which they start `offset` bytes into a group.
fn base64_digits_within(bytes: &[u8], offset: usize) -> Vec<u8> {
    let mut bits = Vec::new();
    for byte in bytes {
        bits.extend((0..8).rev().map(|place| byte >> place & 1));
    }
    let bits_in_shared_digit = (6 - offset * 8 % 6) % 6;
    let digit = |bits: &[u8]| BASE64_DIGITS[bits.iter().fold(0, |value, &bit| value << 1 | usize::from(bit))];
    bits[bits_in_shared_digit..].chunks_exact(6).map(digit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_in(text: &str) -> bool {
        let mut search = CheckoutPathSearch::new(Path::new("/home/my repo")).unwrap();
        for piece in text.as_bytes().chunks(5) {
            search.write_all(piece).unwrap();
        }
        search.has_found
    }

    #[test]
    fn each_spelling_is_found_across_writes() {
        // The last three are what `base64` makes of "/home/my repo/a.ts" after no, one and two letters.
        for text in [
            "var a = '/home/my repo/a.ts'",
            "file:///home/my%20repo/a.ts",
            r#"{"a":"\/home\/my repo\/a.ts"}"#,
            "L2hvbWUvbXkgcmVwby9hLnRz",
            "eC9ob21lL215IHJlcG8vYS50cw==",
            "eHkvaG9tZS9teSByZXBvL2EudHM=",
        ] {
            assert!(is_in(text), "{text}");
        }
        assert!(!is_in("/home/my other repo and ../my repo/a.ts"));
    }
}
