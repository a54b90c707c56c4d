//! Feeds arbitrary bytes to the readers of what a cache holds. Each function returns whether its input was accepted.
//!
//! An input is given the right checksum, since anybody who writes to a cache can do that too.

use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::learned::{self, LearnedEntry, LearnedRestore};
use super::local::RestoreResult;
use super::{EntryFormat, ObservedKey, PathList, SharedCache, tree};
use crate::base::{Digest, Umask};
use crate::store::{ChunkReader, Observation, ObservationFile};

/// What a person has made, inside the project and outside it.
const OWN_FILES: [&str; 3] = ["app/src/main.ts", "lib/main.ts", "rush.json"];

/// The input is an observation without its header. What was understood can be stored again, and leads to a valid list.
pub fn observation(scratch: &Path, input: &[u8]) -> bool {
    let file = ObservationFile {
        path: scratch.join("observation"),
        id: Digest::of("id"),
    };
    let header = format!(
        r#"{{"version":2,"id":"{}","checksum":"{}"}}"#,
        file.id,
        Digest::of(input)
    );
    fs::write(&file.path, [header.as_bytes(), b"\n", input].concat()).unwrap();
    let Ok(Some(observation)) = file.read() else {
        return false;
    };

    if let Some(description) = key(scratch).describe(&observation) {
        assert!(path_list(&description.list));
    }
    let stored = observation.for_cache_entry();
    file.write(&stored, scratch, Umask::DEFAULT).unwrap();
    assert_eq!(file.read().unwrap(), Some(stored));
    true
}

/// No path leaves the checkout.
pub fn path_list(input: &[u8]) -> bool {
    let Ok(list) = PathList::parse(input) else {
        return false;
    };
    for path in &list.0 {
        assert!(!path.name.starts_with('/') && path.name.split('/').all(|name| name != ".." && name != ".git"));
    }
    assert_eq!(PathList::parse(&list.to_bytes().unwrap()), Ok(list));
    true
}

pub fn chunk_log(scratch: &Path, input: &[u8]) -> bool {
    let path = scratch.join("chunks");
    fs::write(&path, input).unwrap();
    let lengths = ChunkReader::open(&path).unwrap().map(|chunk| chunk.text.len());
    let text_bytes: usize = lengths.sum();
    assert!(text_bytes <= input.len());
    text_bytes > 0
}

/// The input is an entry of learned outputs without its first line. Its restore changes only what is new in the project.
pub fn learned_entry(scratch: &Path, input: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Header {
        observation: Observation,
    }

    let json = input.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let key = key(scratch);
    let header = serde_json::from_slice::<Header>(json).ok();
    let description = header.and_then(|header| key.describe(&header.observation));
    let checkout = key.shared.checkout.clone();
    let job = LearnedRestore {
        path: scratch.join("entry"),
        hash: description.map_or(Digest::of(""), |description| description.hash),
        previous: Default::default(),
        entry: LearnedEntry {
            key,
            project_folder: checkout.join("app"),
            log_id: "build".to_owned(),
            log_base: "app.build".to_owned(),
            umask: Umask::DEFAULT,
        },
    };

    tree::remove(&checkout).unwrap();
    for name in OWN_FILES {
        fs::create_dir_all(checkout.join(name).with_file_name("")).unwrap();
        fs::write(checkout.join(name), name).unwrap();
    }
    let first_line = format!("rushd learned outputs 1 {}\n", Digest::of(json));
    fs::write(&job.path, [first_line.as_bytes(), input].concat()).unwrap();
    let result = learned::restore(&job, || Ok(()));

    for name in OWN_FILES {
        assert_eq!(fs::read_to_string(checkout.join(name)).unwrap(), name);
    }
    let count_in = |folder: &str| fs::read_dir(checkout.join(folder)).unwrap().count();
    assert_eq!([count_in(""), count_in("lib")], [3, 1]);
    matches!(result, RestoreResult::Hit { .. })
}

fn key(scratch: &Path) -> ObservedKey {
    ObservedKey {
        shared: SharedCache::new(&scratch.join("checkout"), scratch).unwrap(),
        operation: Digest::of("operation"),
        unobserved_inputs: Digest::of("command"),
        own_inputs: Digest::of("sources"),
        format: EntryFormat::Learned,
    }
}
