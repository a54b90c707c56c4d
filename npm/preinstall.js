// Windows has no `sh` for the package's commands, so there they become Node scripts before npm links them.
'use strict';

const fs = require('node:fs');
const path = require('node:path');

if (process.platform === 'win32') {
  const folder = path.join(__dirname, 'bin');
  for (const name of fs.readdirSync(folder)) {
    const call = `require('../native-rush.js').run(${JSON.stringify(name)}, process.argv.slice(2))`;
    // It may be a hard link into a package manager's store.
    fs.rmSync(path.join(folder, name));
    fs.writeFileSync(path.join(folder, name), `#!/usr/bin/env node\nprocess.exitCode = ${call};\n`, { mode: 0o755 });
  }
}
