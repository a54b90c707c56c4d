//! Expands the `{a,b}` groups of a glob into alternatives.

const ALTERNATIVES_MAX: usize = 1024;

/// A pair of braces with commas in it, by the byte offsets of all three kinds of mark.
struct BraceGroup {
    open: usize,
    commas: Vec<usize>,
}

/// Braces without a comma, as in `{x}`, are plain text. `None` if the meaning is not clear, or there are too many.
pub fn expand(glob: &str) -> Option<Vec<String>> {
    if !glob.contains('{') {
        return Some(vec![glob.to_owned()]);
    }
    // Rush's expansion takes quotes away, and has rules of its own for `${`.
    if glob.contains(['\'', '`']) || glob.contains("${") {
        return None;
    }

    let mut unexpanded = vec![glob.to_owned()];
    let mut expanded = Vec::new();
    while let Some(text) = unexpanded.pop() {
        let alternatives = expand_first_group(&text)?;
        if alternatives.is_empty() {
            expanded.push(text);
        }
        unexpanded.extend(alternatives);
        if unexpanded.len() + expanded.len() > ALTERNATIVES_MAX {
            return None;
        }
    }
    expanded.sort_unstable();
    expanded.dedup();
    Some(expanded)
}

/// Expands the group that closes first. The list is empty if there is no group.
fn expand_first_group(text: &str) -> Option<Vec<String>> {
    let mut open_groups: Vec<BraceGroup> = Vec::new();
    let mut is_in_brackets = false;
    let mut characters = text.char_indices();
    while let Some((offset, character)) = characters.next() {
        match character {
            '\\' => {
                characters.next();
            }
            '[' => is_in_brackets = true,
            ']' => is_in_brackets = false,
            '{' | '}' if is_in_brackets => return None,
            '{' => open_groups.push(BraceGroup {
                open: offset,
                commas: Vec::new(),
            }),
            ',' if !is_in_brackets => {
                if let Some(group) = open_groups.last_mut() {
                    group.commas.push(offset);
                }
            }
            '}' => {
                let group = open_groups.pop()?;
                if group.is_range(text, offset) {
                    return None;
                }
                if !group.commas.is_empty() {
                    return Some(group.alternatives(text, offset));
                }
            }
            _ => {}
        }
    }
    if open_groups.is_empty() { Some(Vec::new()) } else { None }
}

impl BraceGroup {
    /// As in `{1..3}`.
    fn is_range(&self, text: &str, close: usize) -> bool {
        self.commas.is_empty() && text[self.open..close].contains("..")
    }

    fn alternatives(&self, text: &str, close: usize) -> Vec<String> {
        let before = &text[..self.open];
        let after = &text[close + 1..];

        let mut alternatives = Vec::new();
        let mut start = self.open + 1;
        for &end in self.commas.iter().chain([&close]) {
            alternatives.push([before, &text[start..end], after].concat());
            start = end + 1;
        }
        alternatives
    }
}
