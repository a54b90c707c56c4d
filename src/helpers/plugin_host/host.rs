//! Starts, follows and ends the plugin host of one request.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::{Instant, SystemTime};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::conversation::{Conversation, PluginCall};
use super::verdict::{LoadReply, PluginVerdicts, Verdict, verdict_key};
use crate::base::{Context, Digest, Error, Result, Stream, Umask, error};
use crate::helpers::table::{HelperId, Helpers};
use crate::reactor::{GRACE_PERIOD, Turn};
use crate::workspace::PluginSetup;

/// A handle, which the request shares with the remote sessions of its builds. Calls take effect in [`Self::advance`].
///
/// Where the verdict is known, the process starts only with the first call.
#[derive(Clone)]
pub struct PluginHost(Rc<RefCell<Host>>);

struct Host {
    setup: Rc<PluginSetup>,
    umask: Umask,
    verdict_key: Digest,
    verdict: Option<Verdict>,
    conversation: Conversation,
    stage: HostStage,
}

#[derive(Clone, Copy)]
enum HostStage {
    NotStarted,
    Loading {
        helper: HelperId,
        call: PluginCall,
        started_at: SystemTime,
    },
    Ready(HelperId),
    /// Its input is closed, and it may finish what its plugins have begun.
    Closing {
        helper: HelperId,
        kill_at: Instant,
    },
    Gone,
}

impl PluginHost {
    pub fn new(setup: Rc<PluginSetup>, umask: Umask, config_generation: u64, verdicts: &PluginVerdicts) -> Self {
        let verdict_key = verdict_key(&setup, config_generation);
        let mut verdict = verdicts.find(verdict_key);
        if verdict
            .as_ref()
            .is_some_and(|verdict| verdict.acts_on_each_command && verdict.obstacle.is_none())
        {
            verdict = None;
        }
        Self(Rc::new(RefCell::new(Host {
            setup,
            umask,
            verdict_key,
            verdict,
            conversation: Conversation::default(),
            stage: HostStage::NotStarted,
        })))
    }

    pub fn setup(&self) -> Rc<PluginSetup> {
        self.0.borrow().setup.clone()
    }

    /// An error says why only native Rush can run the command.
    pub fn poll_verdict(&self) -> Poll<Result<()>> {
        let host = self.0.borrow();
        match (&host.conversation.failure, &host.verdict) {
            (Some(failure), _) => Poll::Ready(Err(failure.clone())),
            (None, Some(verdict)) => Poll::Ready(verdict.obstacle.clone().map_or(Ok(()), Err)),
            (None, None) => Poll::Pending,
        }
    }

    pub fn may_write_cache(&self) -> bool {
        let host = self.0.borrow();
        host.verdict.as_ref().is_some_and(|verdict| verdict.may_write_cache)
    }

    pub fn takes_telemetry(&self) -> bool {
        let host = self.0.borrow();
        host.verdict.as_ref().is_some_and(|verdict| verdict.takes_telemetry)
    }

    pub fn has_failed(&self) -> bool {
        self.0.borrow().conversation.failure.is_some()
    }

    /// `name` is one of the program's `HANDLERS`.
    pub fn call(&self, name: &str, parameters: Value) -> PluginCall {
        self.0.borrow_mut().conversation.call(name, parameters)
    }

    pub fn poll_reply<T: DeserializeOwned>(&self, call: PluginCall) -> Poll<Result<T>> {
        self.0.borrow_mut().conversation.poll(call)
    }

    pub fn abandon(&self, call: PluginCall) {
        self.0.borrow_mut().conversation.abandon(call);
    }

    pub fn take_output(&self) -> Vec<(Stream, Vec<u8>)> {
        std::mem::take(&mut self.0.borrow_mut().conversation.output)
    }

    pub fn advance(&self, verdicts: &mut PluginVerdicts, helpers: &mut Helpers, turn: &Turn) {
        let mut host = self.0.borrow_mut();
        if let Err(error) = host.advance(verdicts, helpers, turn.now()) {
            host.kill(helpers);
            host.conversation.failure = Some(error);
            turn.request_another();
        }
    }

    /// It must be advanced until it is gone. Calling this again changes nothing.
    pub fn close(&self, helpers: &mut Helpers, now: Instant) {
        let mut host = self.0.borrow_mut();
        match host.stage {
            HostStage::Ready(helper) if !host.conversation.has_abandoned_calls() => {
                host.conversation.send(None, helper, helpers, now);
                helpers.close_input(helper);
                let kill_at = now + GRACE_PERIOD;
                host.stage = HostStage::Closing { helper, kill_at };
            }
            HostStage::Closing { .. } => {}
            _ => host.kill(helpers),
        }
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.0.borrow().stage, HostStage::Gone)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.borrow().deadline()
    }
}

impl Host {
    fn advance(&mut self, verdicts: &mut PluginVerdicts, helpers: &mut Helpers, now: Instant) -> Result<()> {
        let Some(helper) = self.helper() else {
            let is_wanted = self.verdict.is_none() || self.conversation.has_unsent_calls();
            if is_wanted && matches!(self.stage, HostStage::NotStarted) {
                self.start(helpers, now)?;
            }
            return Ok(());
        };

        let received = self.conversation.receive(helper, helpers);
        received.map_err(|error| self.process_error(&error.to_string()))?;
        if let Poll::Ready(Err(error)) = self.poll_loaded(verdicts) {
            return Err(error);
        }
        if let HostStage::Ready(_) = self.stage {
            self.conversation.send(None, helper, helpers, now);
        }

        if let Poll::Ready(exit) = helpers.poll_output(helper) {
            let how = exit.err().map(|error| format!(" {error}")).unwrap_or_default();
            return Err(self.process_error(format!("has ended.{how}").trim_end_matches(['.', ' '])));
        }
        if self.deadline().is_some_and(|time| time <= now) {
            let seconds = self.setup.timeout.as_secs_f64();
            return Err(self.process_error(&format!(
                "gave no answer in {seconds} s; RUSHD_PLUGIN_TIMEOUT_SECONDS sets that limit"
            )));
        }
        Ok(())
    }

    fn start(&mut self, helpers: &mut Helpers, now: Instant) -> Result<()> {
        let setup = serde_json::to_value(&*self.setup).context(|| "the plugins cannot be listed in JSON")?;
        let helper = helpers.start_script(&self.setup.script, self.umask);
        let call = self.conversation.call("load", setup);
        self.conversation.send(Some(call), helper, helpers, now);
        let started_at = SystemTime::now();
        self.stage = HostStage::Loading {
            helper,
            call,
            started_at,
        };
        Ok(())
    }

    fn poll_loaded(&mut self, verdicts: &mut PluginVerdicts) -> Poll<Result<()>> {
        let HostStage::Loading {
            helper,
            call,
            started_at,
        } = self.stage
        else {
            return Poll::Pending;
        };
        let reply = ready!(self.conversation.poll::<LoadReply>(call));
        verdicts.forget(self.verdict_key);
        let reply = reply?;
        let verdict = reply.verdict.clone();
        verdicts.keep(self.verdict_key, reply, started_at);
        if let Some(obstacle) = verdict.obstacle {
            return Poll::Ready(Err(obstacle));
        }
        self.verdict = Some(verdict);
        self.stage = HostStage::Ready(helper);
        Poll::Ready(Ok(()))
    }

    fn process_error(&self, what_it_did: &str) -> Error {
        error!("the process of {} {what_it_did}", self.setup.code.describe())
    }

    fn helper(&self) -> Option<HelperId> {
        match self.stage {
            HostStage::Loading { helper, .. } | HostStage::Ready(helper) | HostStage::Closing { helper, .. } => {
                Some(helper)
            }
            HostStage::NotStarted | HostStage::Gone => None,
        }
    }

    fn kill(&mut self, helpers: &mut Helpers) {
        if let Some(helper) = self.helper() {
            helpers.cancel(helper);
        }
        self.stage = HostStage::Gone;
    }

    fn deadline(&self) -> Option<Instant> {
        match self.stage {
            HostStage::NotStarted | HostStage::Gone => None,
            // It waits for a person.
            HostStage::Loading { .. } if self.setup.code.signs_in_to_azure => None,
            HostStage::Loading { .. } | HostStage::Ready(_) => {
                Some(self.conversation.waits_since()? + self.setup.timeout)
            }
            HostStage::Closing { kill_at, .. } => Some(kill_at),
        }
    }
}
