//! Whose script made a request, so that it never waits for something that waits for it.

use std::collections::BTreeMap;

use super::request::Request;
use super::services::{Owner, Services};
use crate::engine::RequestId;
use crate::platform::process_table::{self, Process};

/// A `rushx` script can call the client, whose script calls it again.
const NESTING_MAX: usize = 64;

/// The holder of the workspace, or of the lock, that the process `pid` works for.
pub fn enclosing_holder(services: &Services, requests: &BTreeMap<RequestId, Request>, mut pid: u32) -> Option<String> {
    let (admitted, rival) = (services.engine.admitted(), services.lock.rival());
    if admitted.is_empty() && rival.is_none() {
        return None;
    }
    let command = |request: &Request| format!("\"rush {}\"", request.caller.argv.join(" "));
    'callers: for _ in 0..NESTING_MAX {
        let line = std::iter::once(pid).chain(process_table::ancestors(pid));
        for process in line
            .take_while(|&pid| pid != std::process::id())
            .filter_map(Process::with_pid)
        {
            if let Some(holder) = rival.filter(|holder| holder.pid == Some(process.pid)) {
                return Some(holder.to_string());
            }
            let mut holders = admitted.iter().filter_map(|request| requests.get(request));
            if let Some(holder) = holders.find(|holder| holder.is_in_client() && holder.caller.peer.pid == process.pid)
            {
                return Some(command(holder));
            }
            match services.owner_of_group(process.group) {
                Some(Owner::Run(_) | Owner::Errand) => return Some("an operation of a running build".to_owned()),
                Some(Owner::Request(request)) if admitted.contains(&request) => {
                    return requests.get(&request).map(command);
                }
                Some(Owner::Request(script)) => {
                    pid = requests.get(&script)?.caller.peer.pid;
                    continue 'callers;
                }
                None => {}
            }
        }
        break;
    }
    None
}
