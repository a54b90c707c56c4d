# Completion for rushd-client and rushx-client in fish.
function __rushd_client_candidates
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    set -l candidates (rushd-client daemon complete -- "$line" 2>/dev/null)
    if set -q candidates[1]
        printf '%s\n' $candidates
    else
        __fish_complete_path (commandline --current-token --cut-at-cursor)
    end
end
complete --command rushd-client --command rushx-client --no-files --arguments '(__rushd_client_candidates)'
