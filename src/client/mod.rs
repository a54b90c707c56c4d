//! The client: arguments, connecting or launching, rendering, terminal scripts and hand-over.

mod attached;
mod collator;
mod console;
mod control;
mod hand_over;
mod invocation;
mod launch;
mod link;
mod options;
mod session;
mod status_view;
mod terminal_script;

use std::io::{self, Write};
use std::path::Path;

use self::control::Controller;
use self::invocation::Invocation;
use self::options::{HELP, Options, Task};
use crate::base::{Context, Environment, Result, error};
use crate::protocol::Endpoint;
use crate::workspace::{Commands, Repository, Sources, find_root, overview};

/// Returns the exit code. `is_rushx` is set when the program was called through a link of that name.
pub fn main(is_rushx: bool) -> Result<u8> {
    let arguments = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let (options, task) = Options::parse(is_rushx, arguments.collect())?;
    let folder = Path::new(".").join(&options.folder);
    let cwd = folder.canonicalize().context(|| format!("The folder {} cannot be used", folder.display()))?;
    let (root, environment) = (find_root(&cwd), Environment::of_this_process());
    let print = |text: &str| io::stdout().write_all(text.as_bytes()).map(|()| 0).context(|| "cannot print");
    match task {
        Task::Version => print(concat!("rushd ", env!("CARGO_PKG_VERSION"), "\n")),
        Task::Help => print(&(HELP.to_owned() + &root.and_then(|root| repository_help(&root)).unwrap_or_default())),
        Task::Run { kind, argv } => Invocation { options, kind, argv, cwd, root, environment }.run(),
        Task::Control(control) => {
            let root = root
                .ok_or_else(|| error!("Unable to find rush.json configuration file in or above {}", cwd.display()))?;
            let endpoint = Endpoint::new(Endpoint::runtime_folder(&environment), &root);
            Controller { root: &root, endpoint, environment: &environment }.perform(&control)
        }
    }
}

/// Help must work in a broken repository too, so an error only leaves this part out.
fn repository_help(root: &Path) -> Option<String> {
    let sources = &mut Sources::default();
    Some(format!("\n{}", overview(&Commands::load(&Repository::load(root, sources).ok()?, sources).ok()?)))
}
