//! A standing request between its passes: it looks at its inputs when the engine says so, and tells what it finds.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::caller::Caller;
use super::ending::Ending;
use super::origin::{Change, Difference, Origin, list};
use super::parsed_build::ParsedBuild;
use super::planner::{Planner, Preparation};
use super::reading::Reading;
use super::services::Services;
use crate::base::{Digest, Stream};
use crate::engine::{EngineEvent, Fingerprint, Step};
use crate::protocol::wording::elapsed;
use crate::protocol::{Progress, WatchProgress};

pub struct Watch {
    caller: Rc<Caller>,
    parsed: ParsedBuild,
    /// What the last pass was made from.
    built: Sight,
    look: Option<Preparation>,
    /// What the last look found to differ from `built`, by source.
    findings: BTreeMap<Fingerprint, Finding>,
}

/// The inputs at one moment, or why there is nothing to build.
type Sight = Result<Rc<Reading>, String>;

struct Finding {
    state: Fingerprint,
    words: String,
}

const NOTHING_SELECTED: &str = "No project is selected.";

impl Watch {
    /// Takes up the watch after a pass, which got as far as `reading`.
    pub fn after_pass(
        services: &mut Services,
        caller: Rc<Caller>,
        parsed: ParsedBuild,
        reading: Option<Rc<Reading>>,
        ending: Ending,
    ) -> Self {
        let request = caller.request;
        let has_succeeded = matches!(&ending, Ending::Result(result) if result.exit_code == 0);
        let built = reading.ok_or_else(|| complaint(ending));
        let news = match &built {
            Ok(reading) => WatchProgress::PassEnded {
                has_succeeded,
                project_count: reading.blueprint.graph.selected_projects,
            },
            Err(complaint) => WatchProgress::PassUnplanned {
                error: complaint.clone(),
            },
        };
        services.tell(EngineEvent::WatchPassEnded {
            request,
            debounce: parsed.build.command.watch_debounce,
        });
        let watch = Self {
            caller,
            parsed,
            built,
            look: None,
            findings: BTreeMap::new(),
        };
        watch.say(services, news);
        watch
    }

    fn say(&self, services: &mut Services, news: WatchProgress) {
        match self.caller.peer.is_extended {
            true => services.clients.report(self.caller.request, Progress::Watch(news)),
            false => services
                .clients
                .print(self.caller.request, Stream::Stderr, news.lines(self.caller.palette)),
        }
    }

    pub fn begin_look(&mut self) {
        self.look = Some(Preparation::default());
    }

    pub fn advance(&mut self, services: &mut Services, planner: &mut Planner) {
        let Some(look) = &mut self.look else { return };
        let Poll::Ready(seen) = self.parsed.poll_reading(services, planner, look, &self.caller) else {
            return;
        };
        self.abandon(services);
        let seen = seen
            .map_err(complaint)
            .and_then(|reading| reading.ok_or_else(|| NOTHING_SELECTED.to_owned()));
        self.findings = compare(&self.built, &seen);
        let changes = self
            .findings
            .iter()
            .map(|(&source, finding)| (source, finding.state))
            .collect();
        // What mends a broken workspace, such as an install, may touch no watched folder.
        let must_poll = seen
            .as_ref()
            .map_or(true, |reading| services.tracker.has_unwatched_inputs(&reading.view));
        services.tell(EngineEvent::WatchInputsChecked {
            request: self.caller.request,
            changes,
            must_poll,
        });
    }

    pub fn abandon(&mut self, services: &mut Services) {
        self.look.take().into_iter().for_each(|mut look| look.abandon(services));
    }

    pub fn suspect(&self, services: &mut Services, source: Fingerprint, pause: Option<Duration>) {
        let words = self
            .findings
            .get(&source)
            .map_or("an input changed", |finding| &finding.words);
        let consequence = match pause {
            Some(pause) => format!("the next waits for {}", elapsed(pause)),
            None => {
                "that starts no further one. If you made the change, save the file with another edit. If the build \
                     did, list it in incrementalBuildIgnoredGlobs"
                    .to_owned()
            }
        };
        let message = format!("{words} during each of the last passes, so {consequence}.");
        self.say(services, WatchProgress::Notice { message });
    }

    /// Says why a pass is due, and returns what it builds.
    pub fn announce_pass(&self, services: &mut Services) -> ParsedBuild {
        let mut words: Vec<_> = self.findings.values().map(|finding| &finding.words).collect();
        words.sort();
        let cause = if words.is_empty() {
            "files changed under the last build".into()
        } else {
            list(words.iter())
        };
        self.say(services, WatchProgress::PassStarted { cause: Some(cause) });
        self.parsed.clone()
    }
}

fn complaint(ending: Ending) -> String {
    match ending {
        Ending::Result(result) => result.error_message.unwrap_or_else(|| NOTHING_SELECTED.to_owned()),
        Ending::Elsewhere(_, reason) => format!("This watch cannot build, because {reason}."),
    }
}

fn compare(built: &Sight, seen: &Sight) -> BTreeMap<Fingerprint, Finding> {
    let fingerprint = |text: &str| Fingerprint::from(Digest::of(text));
    let whole = |words: &str, state| {
        (
            fingerprint(""),
            Finding {
                state,
                words: words.to_owned(),
            },
        )
    };
    let (then, now) = match (built, seen) {
        (Ok(then), Ok(now)) => (then, now),
        (Err(then), Err(now)) if then == now => return BTreeMap::new(),
        (_, seen) => {
            let state = fingerprint(seen.as_ref().err().map_or("", String::as_str));
            return [whole("the workspace changed", state)].into();
        }
    };
    let is_alike = |(a, b): (&Step, &Step)| (a.key, a.kind, &a.dependencies) == (b.key, b.kind, &b.dependencies);
    let pairs = || then.plan.steps.iter().zip(&now.plan.steps);
    if then.plan.steps.len() != now.plan.steps.len() || !pairs().all(is_alike) {
        let state = (0..now.plan.steps.len())
            .map(|step| now.plan.transitive_inputs(step))
            .sum();
        return [whole("the graph of operations changed", state)].into();
    }
    let mut findings = BTreeMap::new();
    for (step, (_, planned)) in pairs().enumerate().filter(|(_, (a, b))| a.inputs != b.inputs) {
        let name = &now.blueprint.parts[step].name;
        let mut differences = Origin::of(now, step).differences_from(&Origin::of(then, step));
        if differences.is_empty() {
            differences.push(Difference::Setting("its inputs changed".to_owned()));
        }
        for difference in differences {
            let (source, state, words) = match &difference {
                Difference::Setting(sentence) => (fingerprint(name), planned.inputs, format!("for {name}, {sentence}")),
                &Difference::File {
                    ref path,
                    change: Change::Edited(content),
                } => (
                    fingerprint(&format!("/{path}")),
                    Fingerprint(content.into()),
                    difference.to_string(),
                ),
                // A build that adds files may give each a new name, so they all count as one source.
                Difference::File { .. } => (
                    fingerprint(&format!("+{}", planned.project)),
                    planned.inputs,
                    difference.to_string(),
                ),
            };
            findings.entry(source).or_insert(Finding { state, words });
        }
    }
    findings
}
