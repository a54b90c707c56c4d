//! Chooses the alert that follows a successful `build`. The client does it, as it may wait and has the user's time zone.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::base::{Context, Environment, Exit, Result, bail};
use crate::client::exit_code;
use crate::client::foreground::child::{ForegroundExit, run_in_foreground};
use crate::platform::local_time;
use crate::platform::umask::process_umask;
use crate::protocol::FifoVariables;
use crate::protocol::wording::{Color, Palette, printable};
use crate::store::{AlertState, AlertStates};
use crate::workspace::{Alert, ReadSet, Repository, request_environment};

/// It answers by exit codes that neither Node.js nor a failing script is likely to give.
const CONDITION_PROGRAM: &str = "
const answer = require(process.argv[1]).canShowAlert();
if (typeof answer !== 'boolean') throw new TypeError(`canShowAlert() gave ${answer}, which is no boolean`);
process.exit(answer ? 100 : 101);";
const APPLIES: Exit = Exit::Code(100);
const DOES_NOT_APPLY: Exit = Exit::Code(101);

pub enum AlertOutcome {
    Nothing,
    /// It has been recorded as shown.
    Show(Box<Alert>),
    Fault {
        message: String,
        is_fatal: bool,
    },
    /// A signal came while a condition script ran.
    Interrupted {
        exit_code: u8,
    },
}

struct AlertChooser<'a> {
    root: &'a Path,
    environment: &'a Environment,
    now: SystemTime,
}

pub fn next_alert(root: &Path, caller: &Environment, fifo_variables: &FifoVariables) -> AlertOutcome {
    let read_set = &mut ReadSet::default();
    // Most repositories have none, and are spared the load of rush.json.
    let alerts = Alert::load_all(root, read_set);
    if alerts.as_ref().is_ok_and(Vec::is_empty) {
        return AlertOutcome::Nothing;
    }
    // These fail only after an edit during the build, which the next command reports.
    let Ok(repository) = Repository::load(root, read_set) else {
        return AlertOutcome::Nothing;
    };
    let Ok(environment) = request_environment(Some(&repository), caller.clone(), fifo_variables, read_set) else {
        return AlertOutcome::Nothing;
    };
    if !repository.experiments.rush_alerts {
        return AlertOutcome::Nothing;
    }

    let chooser = AlertChooser {
        root,
        environment: &environment,
        now: SystemTime::now(),
    };
    let outcome = alerts.and_then(|alerts| chooser.choose(alerts, &repository.temp_folder(&environment)));
    outcome.unwrap_or_else(|error| {
        AlertOutcome::Fault {
            message: format!("cannot show the alerts of rush-alerts.json: {error}"),
            // An unknown release may accept it, and it is too late for a hand-over.
            is_fatal: repository.rush_version(&environment).is_known(),
        }
    })
}

pub fn alert_text(alert: &Alert, palette: Palette) -> String {
    let heading = palette.rule('=', Color::Yellow, &alert.title, Some("alert"));
    let mut body = alert.message();
    if let Some(url) = &alert.details_url {
        body += &format!("\nSee {url}");
    }
    body += &format!("\n\nHide it for a week with: rush alert --snooze {}", alert.alert_id);
    format!("\n{heading}\n{}\n", printable(&body))
}

impl AlertChooser<'_> {
    fn choose(&self, alerts: Vec<Alert>, temp_folder: &Path) -> Result<AlertOutcome> {
        let mut states = AlertStates::read(temp_folder);
        // `rush alert` expects each to have a state.
        for alert in &alerts {
            states.state_mut(&alert.alert_id);
        }

        let mut outcome = AlertOutcome::Nothing;
        for alert in alerts {
            let state = states.state_mut(&alert.alert_id);
            if self.is_resting(&alert, state) || !self.is_in_period(&alert)? {
                continue;
            }
            if let Some(script) = alert.condition_script(self.root)? {
                match self.run_condition(&script)? {
                    ForegroundExit::Finished(APPLIES) => {}
                    ForegroundExit::Finished(DOES_NOT_APPLY) => continue,
                    ForegroundExit::Finished(_) => bail!("the condition script {} has failed", script.display()),
                    ForegroundExit::Interrupted(signal, _) | ForegroundExit::Cancelled(signal) => {
                        let exit_code = exit_code::for_signal(signal);
                        return Ok(AlertOutcome::Interrupted { exit_code });
                    }
                }
            }
            state.last_display_time = Some(humantime::format_rfc3339_millis(self.now).to_string());
            outcome = AlertOutcome::Show(Box::new(alert));
            break;
        }
        states.write(process_umask())?;
        Ok(outcome)
    }

    /// Whether it is snoozed, or was shown too recently.
    fn is_resting(&self, alert: &Alert, state: &AlertState) -> bool {
        let time = |text: &Option<String>| humantime::parse_rfc3339(text.as_ref()?).ok();
        if state.snooze && time(&state.snooze_end_time).is_none_or(|end| self.now < end) {
            return true;
        }
        match (time(&state.last_display_time), alert.pause()) {
            (Some(shown), Some(pause)) => self.now <= shown + pause,
            _ => false,
        }
    }

    fn is_in_period(&self, alert: &Alert) -> Result<bool> {
        if let Some(start) = alert.start_time.as_deref().filter(|text| !text.is_empty())
            && self.now < self.time_of(start)?
        {
            return Ok(false);
        }
        match alert.end_time.as_deref().filter(|text| !text.is_empty()) {
            Some(end) => Ok(self.now <= self.time_of(end)?),
            None => Ok(true),
        }
    }

    /// Rush leaves the text to JavaScript, for which a date alone is in UTC and one with a time is local.
    fn time_of(&self, text: &str) -> Result<SystemTime> {
        if let Ok(time) = humantime::parse_rfc3339(&format!("{text}T00:00:00Z")) {
            return Ok(time);
        }
        if let Ok(reading) = humantime::parse_rfc3339(&format!("{}:00Z", text.replace(' ', "T")))
            && let Some(time) = local_time::time_of_clock_reading(reading, self.environment.get("TZ"))
        {
            return Ok(time);
        }

        let mut node = self.environment.command("node", self.root)?;
        node.args([
            "--print",
            "String(Math.max(0, Date.parse(process.argv[1])))",
            "--",
            text,
        ]);
        let output = node.output().context(|| "cannot run node")?;
        let milliseconds = String::from_utf8_lossy(&output.stdout).trim().parse();
        match milliseconds {
            Ok(milliseconds) => Ok(UNIX_EPOCH + Duration::from_millis(milliseconds)),
            Err(_) => bail!("{text:?} is not a time; write it as YYYY-MM-DD HH:MM"),
        }
    }

    fn run_condition(&self, script: &Path) -> Result<ForegroundExit> {
        let mut node = self.environment.command("node", self.root)?;
        // What it prints must not get between the lines of `--json`.
        node.args(["--eval", CONDITION_PROGRAM])
            .arg(script)
            .stdout(io::stderr());
        run_in_foreground(node)
    }
}
