//! The script of every project, and a model of it that says what it writes and which paths it uses.
//!
//! Each line of a file that the script reads is an instruction, `VERB PLACE PATH`. So what it uses depends on what it
//! has read. It starts no program unless it must make its output folder or remove an output.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

/// Each depends on the one before it.
pub const PROJECTS: [&str; 3] = ["a", "b", "c"];
pub const OUTPUTS: [&str; 4] = ["out", "head", "extra", "state"];
const DEPTH_MAX: usize = 2;

pub const SCRIPT: &str = r#"
log= extra= status=0 state=

visit() {
    while read -r verb place path; do
        log="$log[$verb,$place,$path]"
        case $verb in
            emit) extra=$place ;;
            fail) status=1 ;;
            warn) echo warning >&2 ;;
            where) log="$log$PWD" ;;
        esac
        case "$place/$path" in "$own"/dist*) continue ;; esac
        case " shared $projects " in *" $place "*) ;; *) continue ;; esac
        path=../$place/$path
        case $verb in
            read)
                if [ "$2" -lt 2 ] && [ -f "$path" ]; then
                    if [ -x "$path" ]; then log="${log}executable"; fi
                    visit "$path" $(($2 + 1))
                fi ;;
            probe) if [ -e "$path" ]; then log="${log}exists"; fi ;;
            list) for name in "$path"/*; do log="$log${name##*/},"; done ;;
        esac
    done <"$1"
}

write() {
    if [ -n "$2" ]; then
        printf '%s\n' "$2" >"dist/$1"
    elif [ -e "dist/$1" ]; then
        rm "dist/$1"
    fi
}

visit src/main.txt 0
read -r head <src/main.txt

if [ -e src/incremental ]; then
    state=$log
    if [ -f dist/state ] && read -r last <dist/state && [ "$last" = "$log" ]; then exit $status; fi
fi
[ -d dist ] || mkdir dist
write out "$log"
write head "$head"
write extra "$extra"
write state "$state"
exit $status
"#;

pub fn command(project: usize) -> String {
    let projects = PROJECTS[..=project].join(" ");
    format!("own={} projects='{projects}'; . ../build.sh", PROJECTS[project])
}

/// The paths are absolute, and have no link before their last part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Path(PathBuf),
    Listing(PathBuf),
}

impl Use {
    /// In words that differ whenever the use could give another result.
    pub fn present_state(&self) -> String {
        match self {
            Self::Listing(folder) => names_in(folder).join(","),
            Self::Path(path) => match path.symlink_metadata() {
                Err(_) => "absent".to_owned(),
                Ok(found) if found.is_dir() => "folder".to_owned(),
                Ok(found) if found.is_symlink() => format!("link to {:?}", path.read_link().unwrap()),
                Ok(_) => format!("{} {}", is_executable(path), fs::read_to_string(path).unwrap()),
            },
        }
    }
}

/// What a first run of the script would do with the disk as it is.
pub struct CleanRun {
    root: PathBuf,
    project: usize,
    pub log: String,
    head: String,
    extra: String,
    pub is_incremental: bool,
    pub fails: bool,
    pub warns: bool,
    pub uses: BTreeSet<Use>,
}

impl CleanRun {
    pub fn of(root: &Path, project: usize) -> Self {
        let mut run = Self {
            root: root.to_owned(),
            project,
            log: String::new(),
            head: String::new(),
            extra: String::new(),
            is_incremental: false,
            fails: false,
            warns: false,
            uses: BTreeSet::new(),
        };
        let sources = root.join(PROJECTS[project]).join("src");
        let main = run.resolve(&sources.join("main.txt"));
        run.visit(&main, 0);
        run.head = fs::read_to_string(main).unwrap().lines().next().unwrap().to_owned();
        run.is_incremental = run.resolve(&sources.join("incremental")).exists();
        run
    }

    /// In the order of [`OUTPUTS`]. `None` for one that must be absent.
    pub fn outputs(&self) -> [Option<String>; 4] {
        let state = if self.is_incremental { self.log.as_str() } else { "" };
        [self.log.as_str(), &self.head, &self.extra, state].map(|line| {
            if line.is_empty() {
                None
            } else {
                Some(format!("{line}\n"))
            }
        })
    }

    fn visit(&mut self, file: &Path, depth: usize) {
        for line in fs::read_to_string(file).unwrap().lines() {
            let mut words = line.split(' ');
            let [verb, place, path] = [(); 3].map(|()| words.next().unwrap_or_default());
            self.log += &format!("[{verb},{place},{path}]");
            let is_own_output = place == PROJECTS[self.project] && path.starts_with("dist");
            let is_visible = place == "shared" || PROJECTS[..=self.project].contains(&place);
            match verb {
                "emit" => self.extra = place.to_owned(),
                "fail" => self.fails = true,
                "warn" => self.warns = true,
                "where" => self.log += self.root.join(PROJECTS[self.project]).to_str().unwrap(),
                _ if is_own_output || !is_visible => {}
                _ => self.obey(verb, &self.root.join(place).join(path), depth),
            }
        }
    }

    fn obey(&mut self, verb: &str, path: &Path, depth: usize) {
        if verb == "read" && depth == DEPTH_MAX {
            return;
        }
        let path = self.resolve(path);
        match verb {
            "read" if path.is_file() => {
                if is_executable(&path) {
                    self.log += "executable";
                }
                self.visit(&path, depth + 1);
            }
            "probe" if path.exists() => self.log += "exists",
            "list" if path.is_dir() => {
                self.log += &(names_in(&path).join(",") + ",");
                self.uses.insert(Use::Listing(path));
            }
            "list" => self.log += "*,",
            _ => {}
        }
    }

    /// Follows the links in the path. They count as used, and so does what they lead to.
    fn resolve(&mut self, path: &Path) -> PathBuf {
        let mut real = PathBuf::new();
        for part in path.components() {
            if part == Component::ParentDir {
                real.pop();
                continue;
            }
            real.push(part);
            if real.starts_with(&self.root)
                && let Ok(target) = real.read_link()
            {
                self.uses.insert(Use::Path(real.clone()));
                real = self.resolve(&real.with_file_name(target));
            }
        }
        self.uses.insert(Use::Path(real.clone()));
        real
    }
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().unwrap().permissions().mode() & 0o100 != 0
}

/// As the shell's `*` finds them.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| !name.starts_with('.'))
        .collect();
    names.sort();
    names
}
