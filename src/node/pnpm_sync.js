// Updates the injected copies of projects, with the pnpm-sync of the Rush that the repository pins.
//
// The arguments are rush-lib's entry point and a project's `.pnpm-sync.json`. Without the second, each line of stdin
// names such a file as a JSON string, and gets a line of stdout: a `Result` of the folders of the copies.
'use strict';

const fs = require('node:fs');
const { createRequire } = require('node:module');
const path = require('node:path');
const readline = require('node:readline');

const [rushLibPath, onlySyncFile] = process.argv.slice(1);
const requireFromRush = createRequire(rushLibPath);

/** @param {string} syncFile */
async function sync(syncFile) {
  const { Async, FileSystem } = requireFromRush('@rushstack/node-core-library');
  const { PackageExtractor } = requireFromRush('@rushstack/package-extractor');
  await requireFromRush('pnpm-sync-lib').pnpmSyncCopyAsync({
    pnpmSyncJsonPath: syncFile,
    getPackageIncludedFiles: PackageExtractor.getPackageIncludedFilesAsync,
    forEachAsyncWithConcurrency: Async.forEachAsync,
    ensureFolderAsync: FileSystem.ensureFolderAsync,
    // Its name in early releases.
    ensureFolder: FileSystem.ensureFolderAsync,
    logMessageCallback: throwIfError,
  });
}

/** @param {{ messageKind: string, message: string }} logged */
function throwIfError({ messageKind, message }) {
  if (messageKind === 'error') {
    throw new Error(`${message} "rush install" writes that file.`);
  }
}

/**
 * A link that is added to a copy or removed from it changes one of these.
 * @param {string} syncFile
 * @returns {string[]}
 */
function foldersOfCopies(syncFile) {
  /** @type {{ folderPath: string }[]} */
  const copies = JSON.parse(fs.readFileSync(syncFile, 'utf8')).postbuildInjectedCopy.targetFolders;
  const folders = copies.map((copy) => path.resolve(path.dirname(syncFile), copy.folderPath));
  // The loop also comes to the folders that it appends.
  for (const folder of folders) {
    for (const entry of fs.existsSync(folder) ? fs.readdirSync(folder, { withFileTypes: true }) : []) {
      if (entry.isDirectory() && entry.name !== 'node_modules') {
        folders.push(path.join(folder, entry.name));
      }
    }
  }
  return folders;
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

async function answerRequests() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    try {
      const syncFile = JSON.parse(line);
      await sync(syncFile);
      console.log(JSON.stringify({ Ok: foldersOfCopies(syncFile) }));
    } catch (error) {
      console.log(JSON.stringify({ Err: messageOf(error) }));
    }
  }
}

if (onlySyncFile === undefined) {
  void answerRequests();
} else {
  sync(onlySyncFile).catch((error) => {
    console.error(`Error: pnpm-sync failed: ${messageOf(error)}`);
    process.exitCode = 1;
  });
}
