//! Suggests the name that somebody probably meant.

/// Comparing costs the product of two lengths, and npm's longest name has 214 characters.
const NAME_BYTES_MAX: usize = 256;

/// A sentence to append to an error, or nothing if no name is close.
pub fn suggestion<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let edits_max = typed.len().div_ceil(3).min(3);
    let closest = names
        .into_iter()
        .filter(|name| name.len() <= NAME_BYTES_MAX && name.len().abs_diff(typed.len()) <= edits_max)
        .map(|name| (edit_distance(typed.as_bytes(), name.as_bytes()), name))
        .min();
    match closest {
        Some((edits, name)) if edits <= edits_max && edits < typed.len() => format!(" Did you mean \"{name}\"?"),
        _ => String::new(),
    }
}

/// The Levenshtein distance, without regard to case.
fn edit_distance(left: &[u8], right: &[u8]) -> usize {
    let mut row: Vec<usize> = (0..=right.len()).collect();
    for (left_index, left_byte) in left.iter().enumerate() {
        let mut diagonal = row[0];
        row[0] = left_index + 1;
        for (index, right_byte) in right.iter().enumerate() {
            let replacing = if left_byte.eq_ignore_ascii_case(right_byte) {
                diagonal
            } else {
                diagonal + 1
            };
            let deleting = row[index + 1] + 1;
            let inserting = row[index] + 1;
            diagonal = row[index + 1];
            row[index + 1] = replacing.min(deleting).min(inserting);
        }
    }
    row[right.len()]
}
