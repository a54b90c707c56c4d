# Completion for rushd-client and rushx-client in bash.
_rushd_client() {
    mapfile -t COMPREPLY < <(rushd-client daemon complete -- "${COMP_LINE:0:COMP_POINT}" "$2" 2>/dev/null)
}
complete -o default -F _rushd_client rushd-client rushx-client
