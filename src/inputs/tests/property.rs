//! Random changes to a checkout. `RUSHD_TEST_STEPS` makes the run longer, and `RUSHD_TEST_SEED` picks another.

use super::fixture::{Fixture, STANDARD};
use crate::base::Environment;
use crate::inputs::{GitView, InputRules, ProjectLayout};

/// A checkout that is changed at random decays, so a long run starts afresh this often.
const STEPS_PER_CHECKOUT: u64 = 60;

/// `$f` and `$g` are random files, `$d` and `$e` folders, `$text` content, and `$ignore` and `$attribute` rules.
/// The number is a weight. A change that fails half-way is as good as any other.
const CHANGES: &[(usize, &str)] = &[
    (12, r#"put $f "$text""#),
    (3, r#"put $f.new "$text"; mv $f.new $f"#),
    // git trusts whole seconds, except for a file that is not older than the index.
    (2, "[ ! -h $f ] && touch -c -d 2100-01-01 $f"),
    (
        3,
        "[ ! -h $f -a $f -nt ~/later ] && tr a-z b-za < $f > ~/next && cat ~/next > $f && touch -d 2100-01-01 $f",
    ),
    (2, "touch -c $f; chmod +x $g"),
    (4, "rm -f $f"),
    (3, "mv -T $f $g"),
    (2, "rm -rf $d"),
    (3, "mv -T $d $e"),
    (2, "mv $d ~/swap && { mv $e $d; mv -T ~/swap $e; }; rm -rf ~/swap"),
    (1, r#"rm -rf $d; put $d "$text""#),
    (1, "rm -f $f; mkdir -p $f/empty"),
    (1, r#"echo "$ignore" >> $(dirname $f)/.gitignore"#),
    (1, r#"echo "$ignore" > $(git rev-parse --git-path info/exclude)"#),
    (1, r#"put ~/.config/git/ignore "$ignore""#),
    (1, r#"echo "$attribute" > $(dirname $f)/.gitattributes"#),
    (1, "rm -f $(dirname $f)/.gitignore $(dirname $g)/.gitattributes"),
    (1, "git config core.autocrlf input"),
    (1, "[ -f $g -a ! -h $g ] && ln -sfT $PWD/$g $f"),
    (1, "ln -sfT ~/target $f"),
    (1, r#"put ~/target "$text""#),
    (1, r#"put a/.rush/temp/shrinkwrap-deps.json "$text""#),
    (2, "git add -f $f"),
    (2, "commit"),
    (1, "git rm -q --cached $f"),
    (1, "git stash -q -u"),
    (1, "git stash pop -q"),
    (1, "git checkout -q other || git checkout -q main"),
    (1, "git reset -q --soft HEAD~"),
    (1, "git checkout -q -- $d"),
    (
        1,
        "git update-index --assume-unchanged $f; git update-index --no-assume-unchanged $g",
    ),
    (
        1,
        "git update-index --skip-worktree $f; git update-index --no-skip-worktree $g",
    ),
];

/// Brings the snapshot back, so that the run does not go on comparing one failure with another.
const REPAIR: &str = "find . -name .git -prune -o -type l -exec rm {} +; install";

const PROJECTS: &[&str] = &["a", "a", "a/nested", "b", "shared"];
const FOLDERS: &[&str] = &["src", "src", "src/deep", "lib", "new", "new/lib", "new/er"];
const NAMES: &[&str] = &["x", "x", "y", "z.log", "deep"];
const TEXTS: &[&str] = &["y", "x a", "one", "two", r"one\r\n", r"one\n", "$Id: 1 $", ""];
const IGNORES: &[&str] = &["x", "deep/", "new", "!lib/", "!*.log", "/src", "*", "!y"];
const ATTRIBUTES: &[&str] = &["* text=auto", "x text", "* -text", "y ident", "x filter=up"];

/// Its state is that of SplitMix64.
struct ChangeGenerator(u64);

impl ChangeGenerator {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    fn change(&mut self) -> String {
        let weighted: Vec<_> = CHANGES
            .iter()
            .flat_map(|(weight, change)| vec![*change; *weight])
            .collect();
        let mut script = self.pick(&weighted).to_owned();

        // Each variable of the script gets one choice from each of its lists, joined by slashes.
        let values: [(&str, &[&[&str]]); 7] = [
            ("f", &[PROJECTS, FOLDERS, NAMES]),
            ("g", &[PROJECTS, FOLDERS, NAMES]),
            ("d", &[PROJECTS, FOLDERS]),
            ("e", &[PROJECTS, FOLDERS]),
            ("text", &[TEXTS]),
            ("ignore", &[IGNORES]),
            ("attribute", &[ATTRIBUTES]),
        ];
        for (name, parts) in values {
            if script.contains(&format!("${name}")) {
                let value: Vec<_> = parts.iter().map(|choices| self.pick(choices)).collect();
                script = format!("{name}='{}'; {script}", value.join("/"));
            }
        }
        script
    }
}

fn new_fixture(generator: &mut ChangeGenerator) -> Fixture {
    let format = if generator.one_in(8) { "sha256" } else { "sha1" };
    let mut fixture = Fixture::new(&format!(
        "export GIT_DEFAULT_HASH={format}; {STANDARD}; git branch other; git config filter.up.clean 'tr a-z A-Z'; \
         put ~/target target; touch -d 2099-01-01 ~/later; put ~/other/git/ignore 'y\\ner/'"
    ));
    fixture.configure(InputRules {
        symlinks_are_files: generator.one_in(4),
        ..InputRules::default()
    });
    match generator.below(8) {
        0 => fixture.tracker.watcher.events_per_read_max = 1 + generator.below(8),
        1 => fixture.tracker.watcher.watches_max = generator.below(24),
        _ => {}
    }
    fixture
}

/// A second client, whose git ignores other files and whose Rush takes links for files.
struct OtherClient {
    /// Whichever of the two environments the fixture does not have at present.
    spare_environment: Environment,
    _views: [GitView; 2],
    _layout: ProjectLayout,
}

impl OtherClient {
    fn new(fixture: &mut Fixture) -> Self {
        let mut environment = fixture.environment.clone();
        environment.set("XDG_CONFIG_HOME", fixture.sh("echo ~/other"));
        let rules = InputRules {
            symlinks_are_files: true,
            ..InputRules::default()
        };
        Self {
            _views: [fixture.view.clone(), fixture.tracker.view(&environment)],
            _layout: fixture.tracker.layout(vec!["a".into()], rules),
            spare_environment: environment,
        }
    }
}

/// Starts a sync and leaves it unfinished, so that the next change lands in the middle of the tracker's work.
fn sync_partly(fixture: &mut Fixture, mut turn_count: usize) {
    let token = fixture.start_sync();
    fixture.run_until(|fixture| {
        if turn_count == 0 {
            return true;
        }
        turn_count -= 1;
        fixture.tracker.is_synced(&token)
    });
}

fn run_one_checkout(seed: u64, step_count: u64) {
    let mut generator = ChangeGenerator(seed);
    let mut fixture = new_fixture(&mut generator);
    let mut other_client = None;
    if seed.is_multiple_of(3) {
        other_client = Some(OtherClient::new(&mut fixture));
    }

    let mut history = format!("RUSHD_TEST_SEED={seed}");
    let mut has_snapshot = true;
    for _ in 0..step_count {
        let change_count = if generator.below(4) == 3 { 3 } else { 1 };
        for _ in 0..change_count {
            let change = if has_snapshot {
                generator.change()
            } else {
                REPAIR.to_owned()
            };
            fixture.try_sh(&change);
            history += &format!("\n{change}");
            if generator.one_in(4) {
                sync_partly(&mut fixture, generator.below(12));
            }
            if let Some(other_client) = &mut other_client
                && generator.one_in(2)
            {
                std::mem::swap(&mut fixture.environment, &mut other_client.spare_environment);
                history += " # switched environments";
            }
        }

        has_snapshot = fixture.check(&history);
        history += " # checked";
        if generator.one_in(8) {
            fixture.go_idle();
        }
    }
}

#[test]
fn the_warm_snapshot_equals_a_fresh_one() {
    let setting = |name, default: u64| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let seed = setting("RUSHD_TEST_SEED", 1);
    let step_count = setting("RUSHD_TEST_STEPS", 180);
    for checkout in 0..step_count.div_ceil(STEPS_PER_CHECKOUT) {
        let steps_left = step_count - checkout * STEPS_PER_CHECKOUT;
        run_one_checkout(seed + checkout, steps_left.min(STEPS_PER_CHECKOUT));
    }
}
