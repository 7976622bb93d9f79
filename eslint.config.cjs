module.exports = [
  require("@eslint/js").configs.recommended,
  {
    files: ["tests/workloads/*.js"],
    languageOptions: { sourceType: "commonjs", globals: { console: "readonly", process: "readonly" } },
  },
];
