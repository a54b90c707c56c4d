//! Reads and writes Rush's record of the inputs that an operation last succeeded with, when the build cache is off.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;

use super::files;
use crate::base::{Context, Digest, FileStamp, Result, Umask, regular_file};
use crate::engine::Fingerprint;

#[derive(Debug, PartialEq, Eq)]
pub struct SkipFile {
    /// Blob ids by path from the git root.
    pub files: BTreeMap<String, String>,
    pub arguments: String,
    /// The declared variables, which only we record.
    pub variables: Option<Digest>,
    /// `None` in a file of native Rush, or of an early rushd.
    pub result: Option<RecordedResult>,
    pub stamp: FileStamp,
    /// `None` where the file system does not keep it.
    pub created: Option<SystemTime>,
}

/// The result that one of our skip files stands for. Unlike the file's times, this means the same in a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordedResult {
    /// As in the operation's record.
    pub dependencies_hash: Fingerprint,
    /// Of the `stat` data of all that was in the output folders.
    pub outputs: Digest,
}

pub fn path(project_folder: &Path, log_id: &str) -> PathBuf {
    project_folder.join(format!(".rush/temp/package-deps_{log_id}.json"))
}

/// Where the skip file at `path` is written, before it is renamed.
pub fn temporary_path(path: &Path) -> PathBuf {
    path.with_extension("temp")
}

/// Where early versions of Rush kept theirs.
pub fn legacy_path(project_folder: &Path) -> PathBuf {
    project_folder.join("package-deps.json")
}

/// The file appears whole or not at all.
pub fn write<'a>(
    path: &Path,
    files: impl Iterator<Item = (&'a str, impl Display)>,
    arguments: &str,
    variables: Option<Digest>,
    result: RecordedResult,
    umask: Umask,
) -> Result<FileStamp> {
    let attempt = || format!("cannot write {}", path.display());
    let text = render(files, arguments, variables, result).context(attempt)?;

    // The inverse of `path`.
    let project_folder = path.ancestors().nth(3).unwrap_or(path);
    let temporary = temporary_path(path);
    let mut file = files::create_below(project_folder, &temporary, umask)?;
    let mut write_and_rename = || {
        file.write_all(&text)?;
        // Skip files are ordered by their times, and the kernel's own would be equal for several milliseconds.
        file.set_modified(SystemTime::now())?;
        fs::rename(&temporary, path)
    };
    if let Err(error) = write_and_rename() {
        let _ = fs::remove_file(&temporary);
        return Err(error).context(attempt);
    }

    // Renaming moves the change time, so the stamp is taken after it.
    Ok(FileStamp::from(&file.metadata().context(attempt)?))
}

fn render<'a>(
    files: impl Iterator<Item = (&'a str, impl Display)>,
    arguments: &str,
    variables: Option<Digest>,
    result: RecordedResult,
) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(4096);
    text.extend(b"{\n  \"files\": {");
    let mut is_empty = true;
    for (path, blob_id) in files {
        if !is_empty {
            text.push(b',');
        }
        text.extend(b"\n    ");
        serde_json::to_writer(&mut text, path)?;
        write!(text, ": \"{blob_id}\"")?;
        is_empty = false;
    }
    if !is_empty {
        text.extend(b"\n  ");
    }

    text.extend(b"},\n  \"arguments\": ");
    serde_json::to_writer(&mut text, arguments)?;
    if let Some(variables) = variables {
        write!(text, ",\n  \"rushdVariables\": \"{variables}\"")?;
    }
    write!(
        text,
        ",\n  \"rushdDependencies\": \"{:032x}\"",
        result.dependencies_hash.0
    )?;
    write!(text, ",\n  \"rushdOutputs\": \"{}\"", result.outputs)?;
    text.extend(b"\n}\n");
    Ok(text)
}

/// A file that is missing or damaged says that the operation has not been built.
pub fn read(path: &Path) -> Option<SkipFile> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct SkipFileJson {
        files: BTreeMap<String, String>,
        arguments: String,
        rushd_variables: Option<Digest>,
        rushd_dependencies: Option<String>,
        rushd_outputs: Option<Digest>,
    }

    let file = regular_file::open(path).ok()?;
    let metadata = file.metadata().ok()?;
    let stamp = FileStamp::from(&metadata);
    let json: SkipFileJson = files::parse_json(file, stamp.size)?;
    let result = match (json.rushd_dependencies, json.rushd_outputs) {
        (Some(dependencies), Some(outputs)) => Some(RecordedResult {
            dependencies_hash: Fingerprint(u128::from_str_radix(&dependencies, 16).ok()?),
            outputs,
        }),
        _ => None,
    };
    Some(SkipFile {
        files: json.files,
        arguments: json.arguments,
        variables: json.rushd_variables,
        result,
        stamp,
        created: metadata.created().ok(),
    })
}

pub fn remove(project_folder: &Path, log_id: &str) -> Result<()> {
    files::remove_file(&path(project_folder, log_id))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESULT: RecordedResult = RecordedResult {
        dependencies_hash: Fingerprint(0xab),
        outputs: Digest([0x11; 20]),
    };

    #[track_caller]
    fn check(files: &[(&str, &str)], arguments: &str, variables: Option<Digest>, expected: &str) {
        let project = tempfile::tempdir().unwrap();
        let path = path(project.path(), "build");
        let stamp = write(
            &path,
            files.iter().copied(),
            arguments,
            variables,
            RESULT,
            Umask::DEFAULT,
        )
        .unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        let files = files.iter().map(|&(path, id)| (path.into(), id.into())).collect();
        assert_eq!(
            read(&path),
            Some(SkipFile {
                files,
                arguments: arguments.into(),
                variables,
                result: Some(RESULT),
                stamp,
                created: path.metadata().unwrap().created().ok(),
            })
        );

        remove(project.path(), "build").unwrap();
        assert_eq!(path.parent().unwrap().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn has_the_layout_of_rush() {
        let expected = r#"{
  "files": {},
  "arguments": "",
  "rushdDependencies": "000000000000000000000000000000ab",
  "rushdOutputs": "1111111111111111111111111111111111111111"
}
"#;
        check(&[], "", None, expected);
        let expected = r#"{
  "files": {
    "b/é\n\"": "12",
    "a": "34"
  },
  "arguments": "sh \"b\" ",
  "rushdVariables": "0000000000000000000000000000000000000000",
  "rushdDependencies": "000000000000000000000000000000ab",
  "rushdOutputs": "1111111111111111111111111111111111111111"
}
"#;
        check(
            &[("b/é\n\"", "12"), ("a", "34")],
            "sh \"b\" ",
            Some(Digest::default()),
            expected,
        );
    }

    #[test]
    fn a_damaged_file_is_no_record() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for text in [
            "",
            "{\"files\": {",
            "{\"files\": [], \"arguments\": \"\"}",
            &"[".repeat(100_000),
        ] {
            fs::write(&file, text).unwrap();
            assert_eq!(read(file.path()), None);
        }
    }

    #[test]
    fn a_deleted_project_stays_deleted() {
        let root = tempfile::tempdir().unwrap();
        let project = root.path().join("a");
        assert!(
            write(
                &path(&project, "build"),
                [("a", "1")].into_iter(),
                "",
                None,
                RESULT,
                Umask::DEFAULT
            )
            .is_err()
        );
        assert!(!project.exists());
    }
}
