greeting() { echo "$(salutation), ${1:-$(audience)}!"; }
