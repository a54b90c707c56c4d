banner "$(greeting "$1")"
