//! Makes random trees of outputs, and describes a tree so that two can be compared.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::random::Random;

/// `a.b` sorts between `a` and `a/b`, and the others mean something to tar, to a shell or to a decoder.
const NAMES: [&[u8]; 14] = [
    b"a",
    b"a.b",
    b"A",
    b"-C",
    b"--help",
    b" two words ",
    b"line\nbreak",
    b"back\\nslash",
    b"*",
    b"\"quoted\"",
    b"caf\xe9",
    "café".as_bytes(),
    b"...",
    &[b'n'; 200],
];
const FILE_MODES: [u32; 8] = [0o400, 0o444, 0o600, 0o644, 0o664, 0o666, 0o755, 0o775];
const FOLDER_MODES: [u32; 5] = [0o700, 0o750, 0o755, 0o775, 0o777];

/// Fills a new folder with files, hard links and folders, of which some stay empty.
pub fn create(root: &Path, random: &mut Random) {
    fs::create_dir(root).unwrap();
    let mut folders = vec![root.to_owned()];
    let mut files: Vec<PathBuf> = Vec::new();
    for _ in 0..random.range(0..30) {
        let path = random
            .pick(&folders)
            .join(OsStr::from_bytes(random.pick::<&[u8]>(&NAMES)));
        if path.exists() {
            continue;
        }
        if random.chance(35) {
            fs::create_dir(&path).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(*random.pick(&FOLDER_MODES))).unwrap();
            folders.push(path);
        } else if !files.is_empty() && random.chance(20) {
            fs::hard_link(random.pick(&files), &path).unwrap();
        } else {
            fs::write(&path, random.next_u64().to_string().repeat(random.range(0..4))).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(*random.pick(&FILE_MODES))).unwrap();
            files.push(path);
        }
    }
}

/// The kind, mode and content of everything below `root`, and which of its names are hard links to one file.
pub fn describe(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut descriptions = BTreeMap::new();
    let mut first_names = HashMap::new();
    for name in names_below(root) {
        let path = root.join(&name);
        let metadata = path.symlink_metadata().unwrap();
        let content = if metadata.is_symlink() {
            format!("link to {:?}", path.read_link().unwrap())
        } else if metadata.is_dir() {
            "folder".to_owned()
        } else {
            let first_name = first_names.entry(metadata.ino()).or_insert(name.clone());
            format!("file {first_name:?} with {:?}", fs::read_to_string(&path).unwrap())
        };
        descriptions.insert(name, format!("{:o} {content}", metadata.mode() & 0o7777));
    }
    descriptions
}

fn names_below(root: &Path) -> Vec<PathBuf> {
    let mut names = Vec::new();
    let mut unlisted = vec![PathBuf::new()];
    while let Some(folder) = unlisted.pop() {
        for child in root.join(&folder).read_dir().unwrap() {
            let child = child.unwrap();
            let name = folder.join(child.file_name());
            if child.file_type().unwrap().is_dir() {
                unlisted.push(name.clone());
            }
            names.push(name);
        }
    }
    names.sort();
    names
}
