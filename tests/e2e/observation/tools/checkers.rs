//! ESLint, Jest and Vitest. They load those modules of a dependency that a configuration or a test imports.

use super::{Edit, Fixture, check_edits};

const UNUSED_MODULE: Edit = Edit {
    path: "lib/src/unused.js",
    after: "unused = ",
};
const LIMIT: Edit = Edit {
    path: "lib/src/index.js",
    after: "limit = ",
};

/// A report would hold times, so the test writes down what it has seen.
const TEST: &str = "test('the limit', () => {
  expect(limit).toBeGreaterThan(0);
  fs.mkdirSync('lib', { recursive: true });
  fs.writeFileSync('lib/limit', String(limit));
});
";
const OTHER_TEST: &str = "test('a sum', () => expect(1 + 1).toBe(2));\n";

#[test]
#[ignore = "needs ESLint"]
fn eslint_with_its_cache() {
    let config = "module.exports = [{ rules: { 'max-len': ['warn', require('lib').limit] } }];\n";
    let script = "eslint --cache --format json --output-file lib/report.json src";
    let builder = Fixture::with_javascript_library("exports.limit = 1;\n")
        .script("app", "build", script)
        .file("app/eslint.config.js", config)
        .file("app/src/index.js", &format!("console.log('{}');\n", "long ".repeat(30)));
    let fixture = Fixture::new(builder);
    check_edits(&fixture, UNUSED_MODULE, LIMIT);
    assert!(fixture.workspace.exists("app/.eslintcache"));
}

#[test]
#[ignore = "needs Jest"]
fn jest() {
    let imports = "const fs = require('node:fs');\nconst { limit } = require('lib');\n";
    // It reports on stderr, which Rush takes for a warning.
    let builder = Fixture::with_javascript_library("exports.limit = 1;\n")
        .script("app", "build", "jest 2>&1")
        .file("app/src/limit.test.js", &format!("{imports}{TEST}"))
        .file("app/src/other.test.js", OTHER_TEST);
    check_edits(&Fixture::new(builder), UNUSED_MODULE, LIMIT);
}

#[test]
#[ignore = "needs Vitest"]
fn vitest() {
    let import = "import { expect, test } from 'vitest';\n";
    let imports = format!("{import}import fs from 'node:fs';\nimport {{ limit }} from 'lib';\n");
    let config = "import { defineConfig } from 'vitest/config';\nexport default defineConfig({});\n";
    let builder = Fixture::with_javascript_library("export const limit = 1;\n")
        .script("app", "build", "vitest run")
        .file("app/vitest.config.mts", config)
        .file("app/src/limit.test.js", &format!("{imports}{TEST}"))
        .file("app/src/other.test.js", &format!("{import}{OTHER_TEST}"));
    check_edits(&Fixture::new(builder), UNUSED_MODULE, LIMIT);
}
