#!/bin/sh
# Each command of the npm package. It starts the executable, or native Rush where the package has none for this system.
# The packaging fills in the words in capitals.
package=$(readlink -f "$0")
package=${package%/bin/*}
if [ "$(uname -sm)" = "SYSTEM" ]; then
    exec "$package/linux/NAME" "$@"
fi
exec node "$package/native-rush.js" NAME "$@"
