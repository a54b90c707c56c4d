//! Suggesting the name that somebody probably meant.

/// Comparing costs the product of two lengths, and npm's longest name has 214 characters.
const NAME_BYTES_MAX: usize = 256;

/// A sentence to append to an error, or nothing if no name is close.
pub fn suggestion<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let edits_max = typed.len().div_ceil(3).min(3);
    let names = names.into_iter().filter(|name| name.len() <= NAME_BYTES_MAX);
    let names = names.filter(|name| name.len().abs_diff(typed.len()) <= edits_max);
    match names.map(|name| (edits(typed.as_bytes(), name.as_bytes()), name)).min() {
        Some((edits, name)) if edits <= edits_max && edits < typed.len() => format!(" Did you mean \"{name}\"?"),
        _ => String::new(),
    }
}

/// The Levenshtein distance, without regard to case.
fn edits(left: &[u8], right: &[u8]) -> usize {
    let mut row: Vec<usize> = (0..=right.len()).collect();
    for (done, a) in left.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], done + 1);
        for (index, b) in right.iter().enumerate() {
            let replace = diagonal + usize::from(!a.eq_ignore_ascii_case(b));
            diagonal = row[index + 1];
            row[index + 1] = replace.min(diagonal + 1).min(row[index] + 1);
        }
    }
    row[right.len()]
}
