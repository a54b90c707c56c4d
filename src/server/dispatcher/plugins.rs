//! Gives a request its plugin host, waits for that one's verdict, and ends the host once nothing needs it.

use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Instant;

use super::Dispatcher;
use super::builds::forbid_hand_over;
use crate::engine::RequestId;
use crate::helpers::{PluginHost, PluginVerdicts};
use crate::plan::PlanJob;
use crate::server::request::{AfterPlugins, Request, RequestState};
use crate::workspace::{HandOverReason, PluginSetup, Refusal};

#[derive(Default)]
pub(super) struct PluginHosts {
    /// A host outlasts its request while uploads go on.
    hosts: Vec<(RequestId, PluginHost)>,
    verdicts: PluginVerdicts,
}

impl PluginHosts {
    pub fn deadline(&self) -> Option<Instant> {
        self.hosts.iter().filter_map(|(_, host)| host.deadline()).min()
    }
}

impl Dispatcher {
    pub(super) fn load_plugins(&mut self, request: &mut Request, setup: Rc<PluginSetup>, next: AfterPlugins) {
        let generation = self
            .planner
            .config_loader
            .last_loaded()
            .map_or(0, |config| config.generation);
        let umask = request.context.invocation.umask;
        let host = PluginHost::new(setup, umask, generation, &self.plugin_hosts.verdicts);
        self.plugin_hosts.hosts.push((request.context.id, host.clone()));
        request.state = RequestState::LoadingPlugins(host, next);
    }

    pub(super) fn poll_plugins(&mut self, request: &mut Request) -> Poll<()> {
        let RequestState::LoadingPlugins(host, _) = &request.state else {
            return Poll::Pending;
        };
        let verdict = ready!(host.poll_verdict());
        let RequestState::LoadingPlugins(host, next) = std::mem::replace(&mut request.state, RequestState::New) else {
            return Poll::Pending;
        };

        if let Err(finding) = &verdict {
            let mut refusal = Refusal::from(HandOverReason::PluginNotFollowed { finding });
            refusal = refusal.with_takes_lock(host.setup().takes_lock);
            if let AfterPlugins::Planning {
                has_run_hooks: true, ..
            } = next
            {
                refusal = forbid_hand_over(refusal);
            }
            if let Some(watch) = &mut request.watch {
                watch.has_refused_plugins = true;
            }
            self.end(request, refusal.into());
            return Poll::Ready(());
        }
        request.plugin_host = Some(host);
        match next {
            AfterPlugins::Task(resolved) => self.start_task(request, *resolved),
            AfterPlugins::Planning { build, has_run_hooks } => {
                let job = PlanJob::new(build);
                request.state = RequestState::Planning { job, has_run_hooks };
            }
        }
        Poll::Ready(())
    }

    /// Takes the hosts' replies, sends them new calls, and passes on what they print.
    pub(super) fn advance_plugin_hosts(&mut self) {
        let PluginHosts { hosts, verdicts } = &mut self.plugin_hosts;
        for (id, host) in hosts.iter() {
            let is_wanted = self
                .requests
                .get(id)
                .is_some_and(|request| request.uses_plugin_host(host));
            if !is_wanted && !self.executor.remote.has_session_of(*id) {
                host.close(&mut self.helpers, self.turn.now());
            }
            host.advance(verdicts, &mut self.helpers, &self.turn);
            // In the plain protocol no output may come before a hand-over. Only a sign-in must be seen that early.
            let has_no_verdict = self
                .requests
                .get(id)
                .is_some_and(|request| request.plugin_host.is_none());
            if has_no_verdict && !host.setup().code.signs_in_to_azure {
                continue;
            }
            for (stream, bytes) in host.take_output() {
                self.clients.print(*id, stream, bytes);
            }
        }
        hosts.retain(|(_, host)| !host.is_gone());
    }
}
