//! Gives each operation a key that stays the same across requests and reloads of the configuration.

use std::collections::HashMap;
use std::rc::Rc;

use crate::engine::OperationKey;

/// An operation is known by what it writes: its project's folder and its log id.
#[derive(Default)]
pub struct OperationKeys {
    by_text: HashMap<Rc<str>, OperationKey>,
    /// Indexed by key.
    operations: Vec<KnownOperation>,
    project_numbers: HashMap<String, usize>,
}

struct KnownOperation {
    /// Stands for it in files.
    text: Rc<str>,
    /// What the latest graph calls it.
    name: Rc<str>,
}

impl OperationKeys {
    pub fn key_of(&mut self, project_folder: &str, log_id: &str, name: &str) -> OperationKey {
        let key = self.key_of_text(&format!("{project_folder}//{log_id}"));
        let known = &mut self.operations[key.0];
        if &*known.name != name {
            known.name = name.into();
        }
        key
    }

    pub(super) fn key_of_text(&mut self, text: &str) -> OperationKey {
        if let Some(&key) = self.by_text.get(text) {
            return key;
        }
        let key = OperationKey(self.operations.len());
        let text = Rc::<str>::from(text);
        self.by_text.insert(text.clone(), key);
        self.operations.push(KnownOperation {
            name: text.clone(),
            text,
        });
        key
    }

    /// A number that the operations of one project share.
    pub fn project_number(&mut self, project_folder: &str) -> usize {
        let next_number = self.project_numbers.len();
        *self
            .project_numbers
            .entry(project_folder.to_owned())
            .or_insert(next_number)
    }

    pub(super) fn text(&self, key: OperationKey) -> &str {
        &self.operations[key.0].text
    }

    pub fn name(&self, key: OperationKey) -> &Rc<str> {
        &self.operations[key.0].name
    }
}
