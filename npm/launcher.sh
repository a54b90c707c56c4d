#!/bin/sh
# Each command of the npm package. It starts the executable, or native Rush where the package has none for this system.
# The packaging fills in the words in capitals.
rushd_package=$(readlink -f "$0")
rushd_package=${rushd_package%/bin/*}
if [ "$(uname -sm)" = "SYSTEM" ]; then
    exec "$rushd_package/linux/NAME" "$@"
fi
exec node "$rushd_package/native-rush.js" NAME "$@"
