// `.ci/check-node` puts ESLint's packages on NODE_PATH.
const { configs } = require('@eslint/js');

module.exports = [
  configs.recommended,
  {
    languageOptions: { ecmaVersion: 2022, sourceType: 'commonjs' },
    // TypeScript knows Node's globals, and finds the undefined names.
    rules: { 'no-undef': 'off', eqeqeq: 'error', 'prefer-const': 'error' },
  },
];
