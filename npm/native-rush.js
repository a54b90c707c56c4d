// Stands in for the package's commands on a system for which it has no executable, by running native Rush.
'use strict';

const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

// Only these two are taken after the command, where any other name may be a parameter of the repository.
const GLOBAL_FLAGS = ['--no-daemon', '--no-wait'];
const WAIT_TIMEOUT = '--wait-timeout';
const HARMLESS_FLAGS = ['--explain', '--fail-early', '--native', '--no-fail-early'];
// To leave one of these out would do something else than what was asked.
const NEEDS_RUSHD = ['--dry-run', '--json', '--reset-state', '--trace'];
// A script that sets a machine up, or tidies it, can call these anywhere.
const HARMLESS_DAEMON_COMMANDS = ['cancel', 'restart', 'shim', 'start', 'stop', 'wait-idle'];

/**
 * @param {string} name The command that was called.
 * @param {string[]} words Its arguments.
 * @returns {number} The exit code.
 */
function run(name, words) {
  const rest = withoutGlobalOptions(words);
  if (name === 'rushx-client') {
    return runNative('rushx', rest);
  }

  const forRush = [];
  while (name === 'rushd-client' && rest.length > 0 && rest[0].startsWith('-')) {
    const [option] = rest.splice(0, 1);
    if (option === '-C') {
      process.chdir(rest.shift() ?? '.');
    } else if (NEEDS_RUSHD.includes(option.split('=')[0])) {
      return report(`${option} needs rushd, which does not run on this system.`, 1);
    } else if (!HARMLESS_FLAGS.includes(option)) {
      forRush.push(option);
    }
  }

  if (name === 'rushd' || rest[0] === 'daemon') {
    const exitCode = HARMLESS_DAEMON_COMMANDS.includes(rest[1]) ? 0 : 1;
    return report('there is no daemon on this system, where native Rush runs every command.', exitCode);
  }
  if (rest[0] === 'rushx') {
    return runNative('rushx', [...forRush, ...rest.slice(1)]);
  }
  return runNative('rush', [...forRush, ...rest]);
}

/**
 * @param {string[]} words
 * @returns {string[]}
 */
function withoutGlobalOptions(words) {
  const rest = [];
  for (let index = 0; index < words.length; index++) {
    const word = words[index];
    if (word === '--') {
      return [...rest, ...words.slice(index)];
    } else if (word === WAIT_TIMEOUT) {
      index++;
    } else if (!GLOBAL_FLAGS.includes(word) && !word.startsWith(`${WAIT_TIMEOUT}=`)) {
      rest.push(word);
    }
  }
  return rest;
}

/**
 * The repository's script comes first: it needs no shell on Windows, and cannot lead back here.
 * @param {'rush' | 'rushx'} program
 * @param {string[]} words
 * @returns {number}
 */
function runNative(program, words) {
  const script = findInstallRunScript(program);
  if (script === undefined && process.env.RUSHD_HANDED_TO && !process.env.RUSH_INVOKED_FOLDER) {
    return report(`the ${program} on PATH leads back to rushd.`, 1);
  }
  const env = { ...process.env, RUSHD_HANDED_TO: '[]', RUSH_INVOKED_FOLDER: undefined };

  // Ctrl+C reaches Rush too, which decides what comes of it.
  process.on('SIGINT', () => {});
  const result = script === undefined
    ? spawnSync(program, words, { stdio: 'inherit', env })
    : spawnSync(process.execPath, [script, ...words], { stdio: 'inherit' });
  if (result.error) {
    return report(`cannot run native ${program}: ${result.error.message}`, 1);
  }
  return result.status ?? 1;
}

/**
 * @param {string} program
 * @returns {string | undefined}
 */
function findInstallRunScript(program) {
  for (let folder = process.cwd(); ; folder = path.dirname(folder)) {
    const script = path.join(folder, 'common', 'scripts', `install-run-${program}.js`);
    if (fs.existsSync(script)) {
      return script;
    }
    if (folder === path.dirname(folder)) {
      return undefined;
    }
  }
}

/**
 * @param {string} message
 * @param {number} exitCode
 * @returns {number}
 */
function report(message, exitCode) {
  console.error(`rushd: ${message}`);
  return exitCode;
}

module.exports = { run };
if (require.main === module) {
  process.exitCode = run(process.argv[2], process.argv.slice(3));
}
