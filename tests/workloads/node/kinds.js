// Reaches `spin` in many ways, each for the given seconds of CPU.
/* global Buffer, process, require, WebAssembly */
const vm = require("node:vm");

const seconds = Number(process.argv[2]);

/** @param {() => unknown} [work] */
function spin(work) {
  const start = process.cpuUsage();
  let sum = 0;
  while (process.cpuUsage(start).user < seconds * 1e6) {
    if (work) work();
    else for (let i = 0; i < 50000; i++) sum = (sum * 31 + i) | 0;
  }
  return sum;
}

class Kinds {
  constructor() {
    spin();
  }

  get size() {
    return spin();
  }

  toJSON() {
    return spin();
  }
}

function* generate() {
  yield spin();
}

async function resumed() {
  await null;
  spin();
}

/** @param {number} depth @returns {number} */
function descend(depth) {
  return depth ? descend(depth - 1) + 1 : spin();
}

/** @param {string} source @param {string} filename @param {number} [lineOffset] */
function compile(source, filename, lineOffset = 0) {
  vm.runInThisContext(source, { filename, lineOffset })(spin);
}

// (func (export "run") (call $imported) (call $imported)), with one import, m.f
const WASM = "0061736d01000000010401600000020701016d01660000030201000707010372756e00010a08010600100010000b";

function throughWasm() {
  const module = new WebAssembly.Module(Buffer.from(WASM, "hex"));
  const fromWasm = () => spin();
  /** @type {Function} */ (new WebAssembly.Instance(module, { m: { f: fromWasm } }).exports.run)();
}

const TEXT = "ab".repeat(500);

function matching() {
  return /(a|b)*[cd]/.test(TEXT);
}

const kinds = new Kinds();
kinds.size;
JSON.stringify(kinds);
generate().next();
descend(300);
throughWasm();
spin(matching);

const CALL = "(function NAME(spin) { spin(); })";
const locals = Array.from({ length: 100 }, (_, i) => `v${i}`).join();
const long = "a name that is long enough to be cut or joined";
compile(`\r\n\r\u2028\n${CALL.replace("NAME", "lineEnds")}`, `${long}/${seconds > 0}.js`, 100);
compile(`${"// filler\n".repeat(200000)}${CALL.replace("NAME", "farDown")}`, long.slice(2, 30));
compile(`(function manyLocals(spin) { let ${locals}; spin(); return () => [${locals}]; })`, "λ.js");
resumed();
