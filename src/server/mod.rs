//! The daemon's process: its event loop, its clients, and the dispatcher that connects them with the engine.

mod client_check;
mod clients;
mod dispatcher;
mod event_loop;
mod init;
mod listener;
mod logging;
mod options;
mod repository_lock;
mod request;
mod request_clock;
mod request_context;
mod response;
mod root_watch;
mod startup;

pub use startup::main;
