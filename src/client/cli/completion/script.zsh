#compdef rushd-client rushx-client
# Completion for rushd-client and rushx-client in zsh.
_rushd-client() {
    local line
    local -a candidates fields
    for line in ${(f)"$(rushd-client daemon complete -- "${words[1,CURRENT-1]} $QIPREFIX$PREFIX" 2>/dev/null)"}; do
        # _describe takes a colon for the end of the word, and drops one level of backslashes.
        fields=("${(@ps:\t:)${line//\\/\\\\}}")
        candidates+=("${fields[1]//:/\\:}${fields[2]:+:$fields[2]}")
    done
    if (($#candidates)); then _describe rushd candidates; else _files; fi
}
if [[ $funcstack[1] == _rushd-client ]]; then
    _rushd-client "$@"
else
    compdef _rushd-client rushd-client rushx-client
fi
