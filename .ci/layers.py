"""Refuses an include that goes against the layers.   layers.py [ROOT]"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the lowest up. A folder includes only itself, and those of the rows before its own.
LAYERS = [
    ["include"],
    ["src/base"],
    ["src/config"],
    ["src/ir"],
    ["src/io"],
    ["src/models", "src/data"],
    ["src/compiler"],
    ["src/workload"],
    ["src/backend"],
    ["src/comm"],
    ["src/runtime"],
    ["src/train"],
    ["sim"],
    ["src/tools/check"],
    ["src/tools/report", "src/tools/audit", "src/tools/dump", "src/tools/calibrate"],
    ["src/commands"],
    ["src/api"],
    ["apps", "src/python"],
]
HEIGHTS = {folder: height for height, row in enumerate(LAYERS) for folder in row}
EXECUTING = {"src/backend", "src/comm", "src/runtime", "src/train"}
NEVER_EXECUTING = {"sim", "src/tools/check", "src/tools/report"}


def layer_of(path: Path) -> str | None:
    return next((folder for folder in HEIGHTS if path.is_relative_to(folder)), None)


def may_include(user: str, used: str) -> bool:
    if user in NEVER_EXECUTING and used in EXECUTING:
        return False
    if user == "src/python":
        return used in (user, "include")
    return user == used or HEIGHTS[used] < HEIGHTS[user]


def faults(root: Path, source: Path) -> Iterator[str]:
    user = layer_of(source)
    if user is None:
        yield f"{source}: its folder is not among the layers of .ci/layers.py"
        return
    text = (root / source).read_text()
    for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.MULTILINE):
        for base in (source.parent, "include", "src", "."):
            header = (root / base / name).resolve()
            if not header.is_file():
                continue
            used = layer_of(header.relative_to(root))
            if used is None or not may_include(user, used):
                yield f"{source}: {user} may not include {name}"
            break


def main() -> int:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else ".").resolve()
    found = [
        fault
        for top in ("include", "src", "sim", "apps")
        for path in sorted((root / top).rglob("*"))
        if path.suffix in {".h", ".cpp", ".cuh", ".cu", ".inc"}
        for fault in faults(root, path.relative_to(root))
    ]
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
