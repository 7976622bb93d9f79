"""Opens a file with the importer in speedscope's npm package."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest

from .profiler import PROGRAM

PACKAGE = "speedscope@1.25.0"
FOLDER = PROGRAM.parent / "speedscope"

# The package is a web page with no exports. This stands in for what the page needs of a browser.
BROWSER = """
const anything = new Proxy(function () {}, {
  get: (_, key) => (key === Symbol.toPrimitive ? () => "" : anything),
  apply: () => anything,
});
const print = console.log;
console.log = () => {};
Object.assign(globalThis, { window: globalThis, document: anything, localStorage: {} });
Object.assign(globalThis, { matchMedia: anything, location: { hash: "", protocol: "file:" } });
Object.defineProperty(globalThis, "navigator", { value: { userAgent: "", platform: "" } });
globalThis.FileReader = class {
  addEventListener(_, listener) { this.listener = listener; }
  async readAsArrayBuffer(blob) { this.result = await blob.arrayBuffer(); this.listener(); }
};
"""

DUMP = """
const path = process.argv[2];
IMPORT(path, new Uint8Array(require("fs").readFileSync(path)).buffer).then((group) => {
  const describe = (profile) => {
    const names = [];
    profile.forEachFrame((frame) => names.push(frame.name));
    return { name: profile.getName(), total: profile.getTotalNonIdleWeight(), names };
  };
  print(JSON.stringify(group.profiles.map(describe)));
});
"""


def _importer() -> Path:
    if not (FOLDER / "node_modules/speedscope").exists():
        install = ["npm", "install", "--prefix", FOLDER, "--ignore-scripts", PACKAGE]
        if not shutil.which("npm") or subprocess.run(install, timeout=120).returncode:
            pytest.skip(f"cannot install {PACKAGE}")
    (bundle,) = FOLDER.glob("node_modules/speedscope/dist/release/speedscope-*.js")
    code = bundle.read_text()
    entry = re.search(r"await ([\w$]+)\(\w,await \w\.arrayBuffer\(\)\)", code)
    assert entry, "the page has no call of its importer"
    before_render = code[: code.rindex("console.log(`speedscope v")]
    script = FOLDER / "importer.cjs"
    script.write_text(BROWSER + before_render + DUMP.replace("IMPORT", entry[1]) + "})();")
    return script


def open_in_speedscope(path: Path) -> list[dict[str, Any]]:
    """Each profile's name, total weight and frame names."""
    result = subprocess.run(["node", _importer(), path], capture_output=True, timeout=60)
    assert result.returncode == 0, result.stderr[-600:]
    return json.loads(result.stdout)
