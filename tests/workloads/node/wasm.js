// Makes short calls into, within and out of WebAssembly. Argument: seconds of CPU for each way.
/* global process, WebAssembly */

/** @param {number[]} bytes */
const sized = (bytes) => [bytes.length, ...bytes];

// Each takes and returns an i32. Function 1 calls 2 as often as its argument says, and then the
// import, which is function 0. Function 2 calls 3.
const MODULE = [
  ...[0, 97, 115, 109, 1, 0, 0, 0],
  ...[1, ...sized([1, 96, 1, 127, 1, 127])],
  ...[2, ...sized([1, 1, 109, 1, 102, 0, 0])],
  ...[3, ...sized([3, 0, 0, 0])],
  ...[7, ...sized([1, 1, 97, 0, 1])],
  10,
  ...sized([
    3,
    ...sized([0, 3, 64, 32, 0, 16, 2, 26, 32, 0, 65, 1, 107, 34, 0, 13, 0, 11, 32, 0, 16, 0, 11]),
    ...sized([0, 32, 0, 16, 3, 65, 1, 106, 11]),
    ...sized([0, 32, 0, 65, 3, 108, 11]),
  ]),
];

/** @param {number} number */
function imported(number) {
  return number + 1;
}

const compiled = new WebAssembly.Module(new Uint8Array(MODULE));
const { exports: wasm } = new WebAssembly.Instance(compiled, { m: { f: imported } });
const loop = /** @type {(rounds: number) => number} */ (wasm.a);

/** @param {number} rounds */
function enter(rounds) {
  let sum = 0;
  for (let i = 0; i < 20000; i += rounds) sum += loop(rounds);
  return sum;
}

const isBusy = (/** @type {{user: number, system: number}} */ start) =>
  process.cpuUsage(start).user < Number(process.argv[2]) * 1e6;

/** @param {number} rounds */
function drive(rounds) {
  for (const start = process.cpuUsage(); isBusy(start); ) enter(rounds);
}

/** @param {(rounds: number) => Promise<number>} onOwnStack */
async function driveSwitched(onOwnStack) {
  for (const start = process.cpuUsage(); isBusy(start); ) await onOwnStack(20000);
}

drive(20000);
drive(1);
const promising = Reflect.get(WebAssembly, "promising");
if (promising) driveSwitched(promising(loop));
