//! The calls to one plugin host and their replies, which come in any order.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::Instant;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::base::{Context, Error, Result, Stream, error};
use crate::helpers::table::{HelperId, Helpers};

/// It must be polled until it is ready, or abandoned.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct PluginCall(u64);

#[derive(Default)]
pub(super) struct Conversation {
    call_count: u64,
    calls: BTreeMap<PluginCall, CallState>,
    /// What the plugins have printed.
    pub output: Vec<(Stream, Vec<u8>)>,
    /// Why the host has ended before its time. Every call fails from then on.
    pub failure: Option<Error>,
}

enum CallState {
    Unsent(Value),
    Sent { at: Instant, is_abandoned: bool },
    Answered(Result<Value>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum HostMessage {
    Reply(PluginCall, Result<Value>),
    Stdout(String),
}

impl Conversation {
    pub fn call(&mut self, name: &str, parameters: Value) -> PluginCall {
        self.call_count += 1;
        let call = PluginCall(self.call_count);
        let message = json!({ "number": call.0, "name": name, "parameters": parameters });
        self.calls.insert(call, CallState::Unsent(message));
        call
    }

    pub fn poll<T: DeserializeOwned>(&mut self, call: PluginCall) -> Poll<Result<T>> {
        let is_answered = matches!(self.calls.get(&call), Some(CallState::Answered(_)));
        if !is_answered && self.failure.is_none() {
            return Poll::Pending;
        }
        let reply = match self.calls.remove(&call) {
            Some(CallState::Answered(reply)) => reply,
            _ => Err(self.failure.clone().unwrap_or_else(|| error!("there is no reply"))),
        }?;
        Poll::Ready(serde_json::from_value(reply).context(|| "a plugin's answer cannot be read"))
    }

    pub fn abandon(&mut self, call: PluginCall) {
        if let Some(CallState::Sent { is_abandoned, .. }) = self.calls.get_mut(&call) {
            *is_abandoned = true;
        } else {
            self.calls.remove(&call);
        }
    }

    pub fn has_unsent_calls(&self) -> bool {
        self.calls.values().any(|state| matches!(state, CallState::Unsent(_)))
    }

    /// Whether the host works on something that nobody wants any more.
    pub fn has_abandoned_calls(&self) -> bool {
        let mut states = self.calls.values();
        states.any(|state| matches!(state, CallState::Sent { is_abandoned: true, .. }))
    }

    /// When the oldest call that has no reply was sent.
    pub fn waits_since(&self) -> Option<Instant> {
        let times = self.calls.values().filter_map(|state| match state {
            CallState::Sent { at, .. } => Some(*at),
            CallState::Unsent(_) | CallState::Answered(_) => None,
        });
        times.min()
    }

    /// Sends the unsent calls in their order, or just the one that is named.
    pub fn send(&mut self, only: Option<PluginCall>, helper: HelperId, helpers: &mut Helpers, now: Instant) {
        for (&call, state) in &mut self.calls {
            if let CallState::Unsent(message) = state
                && only.is_none_or(|only| only == call)
            {
                helpers.send_message(helper, message);
                *state = CallState::Sent {
                    at: now,
                    is_abandoned: false,
                };
            }
        }
    }

    pub fn receive(&mut self, helper: HelperId, helpers: &mut Helpers) -> Result<()> {
        let stderr = helpers.take_stderr(helper);
        if !stderr.is_empty() {
            self.output.push((Stream::Stderr, stderr));
        }
        while let Some(line) = helpers.take_line(helper) {
            match serde_json::from_slice(&line).context(|| "sent a message that cannot be read")? {
                HostMessage::Stdout(text) => self.output.push((Stream::Stdout, text.into())),
                HostMessage::Reply(call, reply) => {
                    if let Some(CallState::Sent {
                        is_abandoned: false, ..
                    }) = self.calls.remove(&call)
                    {
                        self.calls.insert(call, CallState::Answered(reply));
                    }
                }
            }
        }
        Ok(())
    }
}
