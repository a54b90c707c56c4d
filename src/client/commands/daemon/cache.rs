//! Carries out `daemon cache` and `daemon cache prune`. They need no daemon, and are safe beside any build.

use std::path::Path;

use serde_json::{Value, json};

use super::{DaemonCommandContext, DaemonCommandResult, print_line};
use crate::base::{Context, Environment, Result, bail, error};
use crate::cache::eviction::{Extent, LocalCaches, MEGABYTE, Size};
use crate::cache::{HitCounts, SharedCache, Statistics};
use crate::client::cli::command::PruneExtent;
use crate::inputs::git_command;
use crate::protocol::wording::printable;
use crate::workspace::{CacheConfiguration, ReadSet, Repository};

impl DaemonCommandContext<'_> {
    pub(super) fn show_cache(&self, as_json: bool) -> DaemonCommandResult {
        let caches = find_caches(self.root, self.environment)?;
        let sizes = caches.sizes();
        let statistics = Statistics::read(&caches.shared);
        let folder = caches.shared.folder();
        let limits_all = caches.limited_extent() == Extent::All;
        if as_json {
            let report = json!({
                "folder": folder.to_string_lossy(),
                "learnedOutputs": cache_json(sizes.learned_outputs, statistics.learned_outputs),
                "buildCache": cache_json(sizes.build_cache, statistics.build_cache),
                "limitedBytes": sizes.limited_bytes,
                "bytesMax": caches.bytes_max(),
            });
            print_line(&report.to_string())?;
            return Ok(0);
        }

        let learned_outputs = describe(sizes.learned_outputs, statistics.learned_outputs);
        let build_cache = describe(sizes.build_cache, statistics.build_cache);
        let limit = format!(
            "{} of {}",
            megabytes(sizes.limited_bytes),
            megabytes(caches.bytes_max())
        );
        let limited = if limits_all {
            "all local entries, by cacheMegabytesMax"
        } else {
            "the shared folder; cacheMegabytesMax would limit Rush's folders too"
        };
        print_line(&format!("Shared folder:    {}", printable(&folder.to_string_lossy())))?;
        print_line(&format!("Learned outputs:  {learned_outputs}"))?;
        print_line(&format!("Build cache:      {build_cache}"))?;
        print_line(&format!("Limit:            {limit} for {limited}"))?;
        Ok(0)
    }

    pub(super) fn prune_cache(&self, extent: PruneExtent) -> DaemonCommandResult {
        let caches = find_caches(self.root, self.environment)?;
        let removed = match extent {
            PruneExtent::ToLimit => caches.evict()?,
            PruneExtent::ToMegabytes(megabytes) => caches.trim(Extent::All, megabytes.saturating_mul(MEGABYTE))?,
            PruneExtent::All => {
                Statistics::reset(&caches.shared)?;
                caches.trim(Extent::All, 0)?
            }
        };
        let sizes = caches.sizes();
        let left = megabytes(sizes.learned_outputs.bytes + sizes.build_cache.bytes);
        let mut line = format!("Removed {}, which leaves {left}.", describe_size(removed));
        if removed.bytes == 0 && extent == PruneExtent::ToLimit {
            line += " That is within the limit; --all empties the caches.";
        }
        print_line(&line)?;
        Ok(0)
    }
}

fn find_caches(root: &Path, environment: &Environment) -> Result<LocalCaches> {
    let checkout = ask_git_for_path("--show-toplevel", root, environment)?;
    let git_folder = ask_git_for_path("--git-common-dir", root, environment)?;
    let shared = SharedCache::new(checkout.as_ref(), git_folder.as_ref());

    let read_set = &mut ReadSet::default();
    let repository = Repository::load(root, read_set)?;
    // A build cache that only native Rush can use keeps its entries in the usual place.
    let build_cache = match CacheConfiguration::load(&repository, environment, read_set) {
        Ok(Some(cache)) => cache.folder,
        Ok(None) | Err(_) => CacheConfiguration::default_folder(&repository, environment),
    };
    Ok(LocalCaches {
        shared: shared.ok_or_else(|| error!("the path of the checkout is not UTF-8"))?,
        build_cache,
        megabytes_max: repository.settings.cache_megabytes_max,
    })
}

fn ask_git_for_path(option: &str, root: &Path, environment: &Environment) -> Result<String> {
    let output = git_command(environment, root)?
        .args(["rev-parse", "--path-format=absolute", option])
        .output()
        .context(|| "git failed")?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        bail!("Without git there is no cache. git says: {}", message.trim());
    }
    let line = String::from_utf8(output.stdout).context(|| "the path of the checkout")?;
    Ok(line.strip_suffix('\n').unwrap_or(&line).to_owned())
}

fn cache_json(size: Size, counts: HitCounts) -> Value {
    json!({
        "entries": size.entries,
        "bytes": size.bytes,
        "hits": counts.hits,
        "misses": counts.misses,
        "savedMs": counts.saved_ms,
    })
}

fn describe(size: Size, counts: HitCounts) -> String {
    let lookups = counts.hits.saturating_add(counts.misses);
    if lookups == 0 {
        return format!("{}; no look-ups", describe_size(size));
    }
    format!(
        "{}; hit rate {:.0}% ({} of {lookups}), which saved {:.1} seconds",
        describe_size(size),
        100.0 * counts.hits as f64 / lookups as f64,
        counts.hits,
        counts.saved_ms as f64 / 1000.0,
    )
}

fn describe_size(size: Size) -> String {
    let noun = if size.entries == 1 { "entry" } else { "entries" };
    format!("{} {noun} of {}", size.entries, megabytes(size.bytes))
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / MEGABYTE as f64)
}
