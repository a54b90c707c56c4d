banner() { echo "*** $1 ***"; }
