// A Rush plugin that keeps cache entries, cobuild locks and telemetry in the folder that STORE names.
// Before each transfer it takes the step `get` or `set`, so a test can count, hold or break it.
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const inStore = (name) => path.join(process.env.STORE, encodeURIComponent(name));
const read = (name) => (fs.existsSync(inStore(name)) ? fs.readFileSync(inStore(name)) : undefined);
const step = (label) => execFileSync('step', [label], { cwd: '/', env: { PATH: '/usr/bin:/bin:' + process.env.PATH } });

function cacheProvider(options) {
  return {
    isCacheWriteAllowed: options.mayWrite,
    async tryGetCacheEntryBufferByIdAsync(terminal, id) {
      step('get');
      return read(id);
    },
    async trySetCacheEntryBufferAsync(terminal, id, buffer) {
      step('set');
      fs.writeFileSync(inStore(id), buffer);
      return true;
    },
    async tryDownloadCacheEntryToFileAsync(terminal, id, file) {
      step('get-file');
      if (read(id)) {
        fs.mkdirSync(path.dirname(file), { recursive: true });
        fs.copyFileSync(inStore(id), file, fs.constants.COPYFILE_EXCL);
      }
      return fs.existsSync(file);
    },
    async tryUploadCacheEntryFromFileAsync(terminal, id, file) {
      step('set-file');
      fs.copyFileSync(file, inStore(id));
      return true;
    },
  };
}

const lockProvider = {
  connectAsync: async () => fs.appendFileSync(inStore('connections'), 'connect\n'),
  disconnectAsync: async () => fs.appendFileSync(inStore('connections'), 'disconnect\n'),
  renewLockAsync: async () => {},
  async acquireLockAsync(context) {
    try {
      fs.writeFileSync(inStore(context.lockKey), JSON.stringify(context), { flag: 'wx' });
      return true;
    } catch {
      step('held');
      return JSON.parse(read(context.lockKey)).runnerId === context.runnerId;
    }
  },
  async setCompletedStateAsync(context, state) {
    fs.writeFileSync(inStore('unfinished'), JSON.stringify(state));
    fs.renameSync(inStore('unfinished'), inStore(context.completedStateKey));
  },
  async getCompletedStateAsync(context) {
    const state = read(context.completedStateKey);
    return state && JSON.parse(state);
  },
};

module.exports = class {
  constructor(options) {
    this.options = options;
  }

  apply(session) {
    session.hooks.initialize.tap('folder', () => {
      session.registerCloudBuildCacheProviderFactory('folder', () => cacheProvider(this.options));
      session.registerCobuildLockProviderFactory('folder', async () => lockProvider);
    });
    session.hooks.flushTelemetry.tapPromise('folder', async (entries) => {
      await new Promise(setImmediate);
      const lines = entries.map((it) => `${it.name} ${it.result} [${Object.keys(it.operationResults ?? {}).sort()}]\n`);
      fs.appendFileSync(inStore('telemetry'), lines.join(''));
    });
  }
};
