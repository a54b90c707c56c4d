// Runs the plugins of one command on the repository's own rush-lib, and answers the daemon's calls to them.
//
// The argument is rush-lib's entry point. Calls come as lines of JSON on descriptor 4, and messages go back on
// descriptor 3, where no plugin prints. The first call is `load`. `src/helpers/plugin_host` is the other side.
'use strict';

const fs = require('node:fs');
const { createRequire } = require('node:module');
const net = require('node:net');
const path = require('node:path');
const readline = require('node:readline');
const { isDeepStrictEqual } = require('node:util');

/**
 * @typedef {object} Plugin
 * @property {string} name
 * @property {string} packageFolder
 * @property {string} entryPoint
 * @property {string | null} [optionsSchema]
 * @property {string} [installedWithNode] Absent for one of Rush's own.
 *
 * @typedef {object} Setup
 * @property {string} rushJson
 * @property {string} command
 * @property {string[]} argv
 * @property {boolean} isGlobal
 * @property {boolean} isVerbose
 * @property {boolean} isDebug
 * @property {Plugin[]} plugins
 * @property {boolean} signsInToAzure
 * @property {{ cacheProvider: string } | null} buildCacheJson
 * @property {{ cobuildLockProvider: string } | null} cobuildJson
 *
 * @typedef {{ lockKey: string, cacheId: string }} LockContext
 */

const CALLS_DESCRIPTOR = 4;
const MESSAGES_DESCRIPTOR = 3;
const LOCK_RENEWAL_MS = 10_000;
const OWN_PROVIDER_PLUGINS = ['amazon-s3', 'azure-storage', 'http'].map((name) => `rush-${name}-build-cache-plugin`);
const AZURE_SIGN_IN = 'rush-azure-interactive-auth-plugin';

const rushLibPath = process.argv[1];
const requireFromRush = createRequire(rushLibPath);

/** @param {object} message */
function send(message) {
  // A lone surrogate has no place in Rust's strings.
  const line = JSON.stringify(message, (_, value) => (typeof value === 'string' ? `${Buffer.from(value)}` : value));
  fs.writeFileSync(MESSAGES_DESCRIPTOR, `${line}\n`);
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Collects the paths that are read from now on, since what a plugin does may depend on any of them.
 * @returns {Set<string>}
 */
function recordReads() {
  const paths = new Set();
  for (const owner of /** @type {Record<string, Function>[]} */ (/** @type {unknown} */ ([fs, fs.promises]))) {
    for (const name of ['readFile', 'readFileSync', 'existsSync', 'readdir', 'readdirSync'].filter((it) => owner[it])) {
      owner[name] = new Proxy(owner[name], {
        apply(original, self, parameters) {
          if (typeof parameters[0] === 'string') {
            paths.add(path.resolve(parameters[0]));
          }
          return Reflect.apply(original, self, parameters);
        },
      });
    }
  }
  return paths;
}

// Before rush-lib is loaded, whose libraries keep copies of these functions.
const readPaths = recordReads();
const rushLib = requireFromRush(rushLibPath);
const { JsonFile, JsonSchema, Import } = requireFromRush('@rushstack/node-core-library');
const { Terminal, TerminalProviderSeverity: Severity } = requireFromRush('@rushstack/terminal');
// This is where `@rushstack/rush-sdk` looks.
Object.assign(globalThis, { ___rush___rushLibModule: rushLib });

/**
 * @param {boolean} showsLog
 * @param {boolean} showsDetails
 */
function terminalProvider(showsLog, showsDetails) {
  return {
    supportsColor: false,
    eolCharacter: '\n',
    /** @type {(text: string, severity: number) => void} */
    write(text, severity) {
      if (severity === Severity.warning || severity === Severity.error) {
        process.stderr.write(text);
      } else if (severity === Severity.log ? showsLog : showsDetails) {
        process.stdout.write(text);
      }
    },
  };
}

/** Descriptor 1 leads to stderr, so that the output of a plugin's children cannot pass for a message. */
function redirectStdout() {
  /** @type {(chunk: string | Uint8Array, ...rest: unknown[]) => boolean} */
  process.stdout.write = (chunk, ...rest) => {
    send({ stdout: Buffer.from(chunk).toString() });
    const callback = rest.at(-1);
    if (typeof callback === 'function') {
      process.nextTick(callback);
    }
    return true;
  };
}

/** Loads the plugins, fires the hooks that start a command, and finds out whether any does more than we can follow. */
class Loader {
  /** Whether a hook did something other than to register a provider. */
  actsOnEachCommand = false;
  /** The plugin whose code is running. */
  current = '';
  /** @type {string | undefined} Why only native Rush will do. It is kept here, since a plugin may catch an error. */
  obstacle;
  hasRegistered = false;
  isInHook = false;

  /** @param {Setup} setup */
  constructor(setup) {
    this.setup = setup;
    this.configuration = rushLib.RushConfiguration.loadFromConfigurationFile(setup.rushJson);
    this.session = new rushLib.RushSession({
      terminalProvider: terminalProvider(true, setup.isDebug),
      getIsDebugMode: () => setup.isDebug,
    });
    this.graphHooks = new rushLib.PhasedCommandHooks();
    this.abortController = new AbortController();
    this.environment = { ...process.env };

    const { hooks } = this.session;
    this.commandHooks = setup.isGlobal
      ? [hooks.runAnyGlobalCustomCommand, hooks.runGlobalCustomCommand.for(setup.command)]
      : [hooks.runAnyPhasedCommand, hooks.runPhasedCommand.for(setup.command)];
    for (const hook of [hooks.initialize, ...this.commandHooks]) {
      hook.intercept({
        register: (/** @type {object} */ tap) => ({ ...tap, plugin: this.current }),
        tap: (/** @type {{ plugin: string }} */ tap) => this.enterHook(tap.plugin, hook === hooks.initialize),
      });
    }
    for (const name of ['registerCloudBuildCacheProviderFactory', 'registerCobuildLockProviderFactory']) {
      const register = this.session[name].bind(this.session);
      this.session[name] = (/** @type {unknown[]} */ ...parameters) => {
        this.hasRegistered = true;
        return register(...parameters);
      };
    }
  }

  async load() {
    const plugins = [...this.ownPlugins(), ...this.setup.plugins];
    for (const [index, plugin] of plugins.entries()) {
      this.current = plugin.name;
      if (plugins.findIndex((other) => other.name === plugin.name) < index) {
        this.refuse('is listed twice');
      }
      this.apply(plugin);
      this.leave();
    }

    const command = this.standInCommand();
    await this.session.hooks.initialize.promise(command);
    this.leave();
    // Rush does so at this point.
    process.env.PATH = `${this.configuration.commonTempFolder}/node_modules/.bin:${process.env.PATH}`;
    this.environment = { ...process.env };
    for (const hook of this.commandHooks) {
      this.checkMayFire(hook);
      await hook.promise(command);
      this.leave();
    }
    this.current = '';
  }

  /**
   * A plugin may build on the providers of these.
   * @returns {Plugin[]}
   */
  ownPlugins() {
    const names = this.setup.signsInToAzure ? [...OWN_PROVIDER_PLUGINS, AZURE_SIGN_IN] : OWN_PROVIDER_PLUGINS;
    return names.map((name) => {
      const packageName = `@rushstack/${name === AZURE_SIGN_IN ? 'rush-azure-storage-build-cache-plugin' : name}`;
      const packageFolder = Import.resolvePackage({ packageName, baseFolderPath: path.dirname(rushLibPath) });
      /** @type {{ pluginName: string, entryPoint: string }[]} */
      const manifests = JsonFile.load(path.join(packageFolder, 'rush-plugin-manifest.json')).plugins;
      const [manifest] = manifests.filter((it) => it.pluginName === name);
      return { ...manifest, name, packageFolder };
    });
  }

  /** @param {Plugin} plugin */
  apply(plugin) {
    const { installedWithNode } = plugin;
    if (installedWithNode && installedWithNode !== process.versions.node) {
      this.refuse(`was installed with Node.js ${installedWithNode}, and this is ${process.versions.node}`);
    }

    const optionsFile = path.join(this.configuration.rushPluginOptionsFolder, `${plugin.name}.json`);
    const needsOptions = installedWithNode && plugin.optionsSchema;
    let options = {};
    if (fs.existsSync(optionsFile) || needsOptions) {
      options = JsonFile.load(optionsFile);
      if (plugin.optionsSchema) {
        JsonSchema.fromFile(path.join(plugin.packageFolder, plugin.optionsSchema)).validateObject(options, optionsFile);
      }
    }

    const entryPoint = path.join(plugin.packageFolder, plugin.entryPoint);
    readPaths.add(entryPoint);
    const exported = requireFromRush(entryPoint);
    const PluginClass = exported.default ?? exported;
    new PluginClass(options).apply(this.session, this.configuration);
  }

  /** It has no parameters, and nothing that could change the command. */
  standInCommand() {
    const members = this.setup.isGlobal
      ? { actionName: this.setup.command }
      : { actionName: this.setup.command, hooks: this.graphHooks, sessionAbortController: this.abortController };
    return new Proxy(members, {
      get: (target, name) => {
        const isHarmless = typeof name === 'symbol' || ['then', 'toJSON', 'hooks'].includes(name);
        return name in target || isHarmless ? Reflect.get(target, name) : this.refuse(`uses the command's ${name}`);
      },
    });
  }

  /**
   * A plugin may do all the work of a global command in such a hook, and native Rush would then repeat that.
   * @param {{ taps: { plugin: string }[] }} hook
   */
  checkMayFire(hook) {
    const tap = hook.taps.find((it) => it.plugin !== AZURE_SIGN_IN);
    if (tap && this.setup.isGlobal) {
      this.current = tap.plugin;
      this.refuse(`takes part in "${this.setup.command}"`);
    }
  }

  /**
   * @param {string} plugin
   * @param {boolean} mayOnlyRegister
   */
  enterHook(plugin, mayOnlyRegister) {
    this.leave();
    this.current = plugin;
    this.isInHook = true;
    this.hasRegistered = false;
    this.actsOnEachCommand ||= !mayOnlyRegister;
  }

  /** Looks at what the current plugin has done. */
  leave() {
    this.actsOnEachCommand ||= this.isInHook && !this.hasRegistered;
    this.isInHook = false;
    if (Object.values(this.graphHooks).some((hook) => hook.isUsed())) {
      this.refuse("taps Rush's graph of operations");
    }
    if (!isDeepStrictEqual({ ...process.env }, this.environment)) {
      this.refuse('changes the environment');
    }
    if (this.obstacle) {
      throw new Error(this.obstacle);
    }
  }

  /**
   * @param {string} deed
   * @returns {never}
   */
  refuse(deed) {
    this.obstacle ??= `the plugin ${this.current} ${deed}`;
    throw new Error(this.obstacle);
  }

  /** An installed package changes only with an install, which the daemon notices by other means. */
  filesRead() {
    const folders = this.setup.plugins.flatMap(({ packageFolder }) =>
      fs.existsSync(packageFolder) ? [packageFolder, fs.realpathSync(packageFolder)] : [],
    );
    const paths = new Set([...readPaths, ...Object.keys(require.cache), process.execPath]);
    return [...paths].filter(
      (file) => !file.includes('/node_modules/') || folders.some((folder) => file.startsWith(`${folder}/`)),
    );
  }
}

/** A plugin's provider of a remote build cache. */
class Cache {
  /**
   * @param {any} provider
   * @param {Loader} loader
   */
  constructor(provider, { setup, configuration }) {
    this.provider = provider;
    this.terminal = new Terminal(terminalProvider(setup.isVerbose, setup.isDebug));
    this.prefersFiles = configuration.experimentsConfiguration.configuration.useDirectFileTransfersForBuildCache;
  }

  /** @type {(id: string, file: string) => Promise<boolean>} */
  async download(id, file) {
    await fs.promises.rm(file, { force: true });
    if (this.prefersFiles && this.provider.tryDownloadCacheEntryToFileAsync) {
      return Boolean(await this.provider.tryDownloadCacheEntryToFileAsync(this.terminal, id, file));
    }
    const entry = await this.provider.tryGetCacheEntryBufferByIdAsync(this.terminal, id);
    if (entry) {
      await fs.promises.writeFile(file, entry);
    }
    return Boolean(entry);
  }

  /** @type {(id: string, file: string) => Promise<boolean>} */
  async upload(id, file) {
    // The daemon goes by a kept verdict, which may be out of date.
    if (!this.provider.isCacheWriteAllowed) {
      return false;
    }
    const isStored =
      this.prefersFiles && this.provider.tryUploadCacheEntryFromFileAsync
        ? await this.provider.tryUploadCacheEntryFromFileAsync(this.terminal, id, file)
        : await this.provider.trySetCacheEntryBufferAsync(this.terminal, id, await fs.promises.readFile(file));
    if (!(isStored ?? true)) {
      throw new Error(`the provider has not stored ${id}`);
    }
    return true;
  }
}

/** A plugin's provider of cobuild locks. It is connected from a build's first query until that build leaves. */
class Locks {
  /** @type {any} */
  provider;
  /** @type {Map<string, LockContext>} By cache id. */
  held = new Map();
  /** @type {NodeJS.Timeout | undefined} */
  renewals;
  /** @type {Promise<unknown>} */
  last = Promise.resolve();

  /** @param {() => unknown} createProvider */
  constructor(createProvider) {
    this.createProvider = createProvider;
  }

  /**
   * The daemon relies on the order of its queries.
   * @param {() => Promise<unknown>} work
   */
  inTurn(work) {
    const result = this.last.then(work);
    this.last = result.catch(() => {});
    return result;
  }

  /** @type {(context: LockContext, query: string, state: unknown) => Promise<unknown>} */
  async answer(context, query, state) {
    const provider = this.provider ?? (await this.connect());
    if (query === 'setCompletedState') {
      await provider.setCompletedStateAsync(context, state);
      return 'done';
    }
    if (query === 'stopRenewing') {
      this.held.delete(context.cacheId);
      return 'done';
    }

    const completed = await provider.getCompletedStateAsync(context);
    if (completed) {
      return { completed: { status: completed.status, cacheId: completed.cacheId } };
    }
    if (query === 'check') {
      return 'notCompleted';
    }
    if (!(await provider.acquireLockAsync(context))) {
      return 'held';
    }
    await provider.renewLockAsync(context);
    this.held.set(context.cacheId, context);
    return 'done';
  }

  async connect() {
    this.provider = await this.createProvider();
    await this.provider.connectAsync();
    // Nobody may go on under a lock that is not renewed, so a failure ends this process.
    this.renewals = setInterval(() => this.inTurn(() => this.renew()).catch(exitWith), LOCK_RENEWAL_MS);
    return this.provider;
  }

  async renew() {
    for (const context of this.held.values()) {
      await this.provider.renewLockAsync(context);
    }
  }

  async leave() {
    const { provider } = this;
    clearInterval(this.renewals);
    this.held.clear();
    this.provider = undefined;
    await provider?.disconnectAsync();
  }
}

/** @param {unknown} error */
function exitWith(error) {
  console.error(messageOf(error));
  process.exit(1);
}

/** @type {Loader | undefined} */
let loader;
/** @type {Cache | undefined} */
let cache;
/** @type {Locks | undefined} */
let locks;

/** @param {Loader} loaded */
async function createProviders(loaded) {
  const { buildCacheJson, cobuildJson } = loaded.setup;
  if (buildCacheJson) {
    const factory = loaded.session.getCloudBuildCacheProviderFactory(buildCacheJson.cacheProvider);
    if (!factory) {
      throw new Error(`none has the cache provider "${buildCacheJson.cacheProvider}"`);
    }
    cache = new Cache(await factory(buildCacheJson), loaded);
  }
  if (cobuildJson) {
    const factory = loaded.session.getCobuildLockProviderFactory(cobuildJson.cobuildLockProvider);
    if (!factory) {
      throw new Error(`none has the lock provider "${cobuildJson.cobuildLockProvider}"`);
    }
    locks = new Locks(() => factory(cobuildJson));
  }
}

/** @param {Setup} setup */
async function load(setup) {
  process.argv = [process.execPath, 'rush', ...setup.argv];
  loader = new Loader(setup);
  // The daemon looks after Rush's own configuration.
  readPaths.clear();
  try {
    await loader.load();
    await createProviders(loader);
  } catch (error) {
    if (!loader.obstacle) {
      const culprit = loader.current ? `the plugin ${loader.current}` : 'the plugins';
      throw new Error(`${culprit} failed: ${messageOf(error).trim().split('\n')[0]}`, { cause: error });
    }
  }
  return {
    obstacle: loader.obstacle,
    actsOnEachCommand: loader.actsOnEachCommand,
    takesTelemetry: loader.session.hooks.flushTelemetry.isUsed(),
    mayWriteCache: Boolean(cache?.provider.isCacheWriteAllowed),
    filesRead: loader.filesRead(),
  };
}

/** @type {Record<string, (parameters: any) => Promise<unknown> | undefined>} */
const HANDLERS = {
  load,
  download: ({ id, file }) => cache?.download(id, file),
  upload: ({ id, file }) => cache?.upload(id, file),
  cobuild: ({ context, query, state }) => locks?.inTurn(async () => locks?.answer(context, query, state)),
  leaveCobuild: () => locks?.inTurn(async () => locks?.leave()),
  flushTelemetry: (entries) => loader?.session.hooks.flushTelemetry.promise(entries),
};

/** @param {{ number: number, name: string, parameters: unknown }} call */
async function answer({ number, name, parameters }) {
  try {
    send({ reply: [number, { Ok: (await HANDLERS[name](parameters)) ?? null }] });
  } catch (error) {
    send({ reply: [number, { Err: messageOf(error) }] });
  }
}

redirectStdout();
readline
  .createInterface({ input: new net.Socket({ fd: CALLS_DESCRIPTOR, readable: true, writable: false }) })
  .on('line', (line) => void answer(JSON.parse(line)))
  // As Rush does, this process then ends once the plugins have nothing left to do.
  .on('close', () => loader?.abortController.abort());
