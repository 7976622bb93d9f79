module.exports = [
  require("@eslint/js").configs.recommended,
  {
    files: ["userspace/**/*.js"],
    // tsc knows the browser's names, and finds the undefined ones.
    rules: { "no-undef": "off", eqeqeq: "error", "no-var": "error", "prefer-const": "error" },
  },
  {
    files: ["tests/workloads/*.js"],
    languageOptions: { sourceType: "commonjs", globals: { console: "readonly", process: "readonly" } },
  },
];
