"""Runs clang-tidy on what a build compiles as C++.   tidy.py BUILD_FOLDER

Most of its time would go into parsing the same headers, so the libraries' are precompiled, and the
sources of a batch are pasted into one file. They are not included, since several checks and the
static analyzer look only at the main file. A source that has passed is left out until it, a header
of its, or the checks change.
ANALYZE=1 adds the static analyzer.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INCLUDE = re.compile(r'^#include ["<](.+)[">]', re.MULTILINE)
INCLUDE_PATH = [ROOT / folder for folder in (".", "include", "src", "tests/stand_in/kernels")]
GCC_ONLY = re.compile(
    r" (-Winvalid-pch -include \S+|--param=\S+|-Wno-(psabi|maybe-\S+|stringop-\S+)"
    r"|-f(no-)?(tree-\S+|ipa-\S+|dse))"
)
ANALYZE = os.environ.get("ANALYZE") == "1"
COMMON_HEADERS = [
    "algorithm",
    "chrono",
    "cmath",
    "filesystem",
    "fstream",
    "functional",
    "map",
    "memory",
    "numeric",
    "optional",
    "random",
    "ranges",
    "set",
    "span",
    "sstream",
    "thread",
    "variant",
    "fmt/format.h",
    "nlohmann/json.hpp",
]
PRECOMPILING = threading.Lock()


@functools.cache
def included_by(file: Path) -> list[Path]:
    names = INCLUDE.findall(file.read_text())
    paths = (folder / name for name in names for folder in (file.parent, *INCLUDE_PATH))
    return list(dict.fromkeys(path.resolve() for path in paths if path.is_file()))


def stamp_of(source: Path) -> str:
    inputs = [source]
    for file in inputs:
        inputs += [header for header in included_by(file) if header not in inputs]
    digest = hashlib.sha256(bytes([ANALYZE]))
    for file in (*inputs, ROOT / ".clang-tidy"):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def locate(report: str, pasted: Path, sources: list[Path]) -> str:
    """Turns the report's places in the pasted file into places in its sources."""
    places = [
        f"{source}:{i + 1}" for source in sources for i in range(source.read_text().count("\n"))
    ]
    return re.sub(
        re.escape(str(pasted)) + r":(\d+)", lambda match: places[int(match[1]) - 1], report
    )


@functools.cache
def precompiled(folder: Path, flags: tuple[str, ...]) -> Path:
    handle, header = tempfile.mkstemp(".h", dir=folder)
    with open(handle, "w") as file:
        file.writelines(f"#include <{name}>\n" for name in COMMON_HEADERS)
    command = ["clang++-22", "-w", "-fpch-instantiate-templates", *flags, "-xc++-header", header]
    subprocess.run(command, check=True)
    return Path(f"{header}.pch")


def tidy(entry: dict[str, str], stamps: Path, scratch: Path) -> bool:
    """Checks the sources of one entry of compile_commands.json."""
    file = Path(entry["file"])
    sources = included_by(file) if file.parent.name == "Unity" else [file]
    sources = [source for source in sources if not {"links", "nanobind"} & set(source.parts[-3:-1])]
    sources = [source for source in sources if not (stamps / stamp_of(source)).exists()]
    if not sources:
        return True

    words = shlex.split(GCC_ONLY.sub("", entry["command"]))
    # Flags that only steer the code's generation would each need headers of their own.
    flags = [word for word in words[1 : words.index("-o")] if not word.startswith(("-O", "-f"))]
    with PRECOMPILING:
        headers = precompiled(scratch, tuple(f for f in flags if f.startswith(("-std", "-m"))))
    flags += ["-include-pch", str(headers), *(f"-iquote{s.parent}" for s in sources)]
    command = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
    if not ANALYZE or sources[0].is_relative_to(
        ROOT / "tests"
    ):  # it gets lost in GoogleTest's macros
        command.append("--checks=-clang-analyzer-*")
    with tempfile.TemporaryDirectory() as folder:
        pasted = Path(folder) / "batch.cpp"
        pasted.write_text("".join(source.read_text() for source in sources))
        command += [str(pasted if len(sources) > 1 else sources[0]), "--", *flags]
        result = subprocess.run(
            command, cwd=entry["directory"], capture_output=True, text=True, check=False
        )
    if result.returncode != 0:
        print(locate(result.stdout + result.stderr, pasted, sources), flush=True)
        return False
    for source in sources:
        (stamps / stamp_of(source)).touch()
    return True


def main() -> int:
    build = Path(sys.argv[1])
    stamps = build / "lint-passed"
    stamps.mkdir(exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    entries = [entry for entry in entries if entry["file"].endswith((".cpp", "_cxx.cxx"))]
    entries.sort(key=lambda entry: -len(included_by(Path(entry["file"]))))  # the longest first
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(cores) as pool:
        passed = list(pool.map(lambda entry: tidy(entry, stamps, Path(scratch)), entries))
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
