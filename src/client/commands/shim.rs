//! Carries out `daemon shim`: links `rush` and `rushx` to this executable.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::base::{Context, Environment, Result, bail};
use crate::client::foreground::native_rush::is_this_executable;
use crate::protocol::wording::printable;
use crate::store::files;

const CLIENT_NAME: &str = "rushd-client";
const NAMES: [&str; 2] = ["rush", "rushx"];

/// Returns what the user is to be told.
pub fn install(folder: &Path, environment: &Environment) -> Result<String> {
    let executable = std::env::current_exe().context(|| "cannot find this executable")?;
    fs::create_dir_all(folder).context(|| format!("cannot create {}", folder.display()))?;
    let folder = folder.canonicalize().context(|| folder.display())?;

    let links = NAMES.map(|name| folder.join(name));
    for link in &links {
        if link.symlink_metadata().is_ok() && !is_shim(link) {
            bail!(
                "{} is there already, and may be native Rush. Choose another folder, and put it first on PATH.",
                link.display()
            );
        }
    }
    for link in &links {
        files::remove_file(link)?;
        symlink(&executable, link).context(|| format!("cannot create {}", link.display()))?;
    }

    // Our messages name it, and an installation from npm does not put it on `PATH`.
    let client = folder.join(CLIENT_NAME);
    let is_missing = environment.programs(CLIENT_NAME, &folder).next().is_none() && client.symlink_metadata().is_err();
    if is_missing || is_shim(&client) {
        files::remove_file(&client)?;
        symlink(&executable, &client).context(|| format!("cannot create {}", client.display()))?;
    }

    let mut text = format!("rush and rushx in {} now run rushd.\n", folder.display());
    let first = environment.programs("rush", &folder).next();
    if !first.is_some_and(|rush| is_this_executable(&rush)) {
        text += "Put that folder on PATH, before any other that has rush.\n";
    }
    Ok(printable(&text).into_owned())
}

/// Also that of another installation, even one that has gone.
fn is_shim(link: &Path) -> bool {
    link.read_link()
        .is_ok_and(|target| target.ends_with(CLIENT_NAME) || is_this_executable(link))
}
