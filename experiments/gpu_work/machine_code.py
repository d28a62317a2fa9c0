"""Reads the sm_90 machine code of the kernels that take most of a simulated step.

    machine_code.py [BUILD_FOLDER]

It needs a build with CUDA, and cuobjdump, nvdisasm and c++filt on the path.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

JOBS = ["--model resnet50 --momentum 0.9", "--model vit_base_patch16_224 --opt adamw"]
OPS_SHOWN = 10

# The kernels of an op in bf16, by patterns of their names, without those that only finish a sum.
BF16 = "<__nv_bfloat16, 8"
KERNELS = {
    "batch_norm": {
        "sums": f"column_kernel.*Passes{BF16}, false>::measure",
        "outputs": f"Passes{BF16}, false>::normalize",
    },
    "batch_norm_grad": {
        "sums": f"column_kernel.*Passes{BF16}, false>::sum_gradient",
        "outputs": f"Passes{BF16}, false>::write_gradient",
    },
    "bias_gelu": {"": f"GeluKernel{BF16}>"},
    "bias_gelu_grad": {"": f"column_kernel.*GeluGradientKernel{BF16}>"},
    "layer_norm": {"": f"NormalizeRows{BF16}, .*Strips<8, 3, true>"},
    "layer_norm_grad": {"": f"layer_norm_gradient_kernel{BF16}, .*Strips<8, 3, true>"},
    "sum_rows": {"": f"column_kernel.*SumRowsKernel{BF16}>"},
    "deposit": {"": "Gradients<__nv_bfloat16>::into<unsigned long>"},
    "update": {
        "SGD": "UpdateKernel<isotrain::Sgd, 1ul>::run<unsigned long>",
        "AdamW": "UpdateKernel<isotrain::AdamW, 2ul>::run<unsigned long>",
    },
    "measure_gradient": {"": "measure_pages<.*StoredValues<unsigned long>"},
    "convert": {"": f"ConvertKernel{BF16}>::run<float>"},
    "max_pool": {"": f"MaxForward{BF16}>::in_bands<3>"},
    "max_pool_grad": {"": f"MaxGradient{BF16}>"},
}
# Those that matter under other flags.
OTHERS = {
    "fp32: the large product": r"gemm_kernel<2, true>",
    "fp32: the small product": r"gemm_kernel<1, true>",
    "fp32: `layer_norm`": "NormalizeRows<float, 1, .*Strips<1, 24, true>",
    "fp32: `layer_norm_grad`": "layer_norm_gradient_kernel<float, 1, .*Strips<1, 24, true>",
    "`add`": f"AddKernel{BF16}>::run",
    "LAMB's norms": "measure_pages<.*Directions<unsigned long, isotrain::Lamb",
}
OF_LIBRARIES = re.compile("linear|conv |conv_|attention|copy|clear")

INSTRUCTION = re.compile(r"/\*(\w+)\*/\s+(@\S+ )?([A-Z][\w.]*)(.*);.*\n\s+/\* (0x\w+) \*/")
ACCESS_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


@dataclass
class Accesses:
    """Of global memory. The counters have the number of instructions of each width."""

    loads: Counter[int] = field(default_factory=Counter)
    stores: Counter[int] = field(default_factory=Counter)
    in_flight: list[int] = field(default_factory=list)


def read_accesses(code: str) -> Accesses:
    """Follows the scoreboards along each forward path. A load names one, and is in flight until an
    instruction waits for that one. Where paths meet, the one with more bytes in flight counts."""
    accesses = Accesses()
    pending: list[tuple[int, int]] = []  # scoreboards and widths
    arriving: defaultdict[int, list[list[tuple[int, int]]]] = defaultdict(list)
    for address, predicate, opcode, operands, upper_word in INSTRUCTION.findall(code):
        paths = [pending, *arriving[int(address, 16)]]
        pending = max(paths, key=lambda path: sum(width for _, width in path))
        control = int(upper_word, 16) >> 41
        waits_for, scoreboard = control >> 11 & 0b111111, control >> 5 & 0b111
        pending = [(board, width) for board, width in pending if not waits_for >> board & 1]
        name, *modifiers = opcode.split(".")
        width = next((ACCESS_BYTES[m] for m in modifiers if m in ACCESS_BYTES), 4)
        if name == "BRA":
            arriving[int(operands.split()[-1], 16)].append(pending.copy())
        if name in ("BRA", "EXIT") and not predicate and "," not in operands:
            pending = []
        elif name == "STG":
            accesses.stores[width] += 1
        elif name == "LDG":
            accesses.loads[width] += 1
            pending.append((scoreboard, width))
            accesses.in_flight = max(accesses.in_flight, [w for _, w in pending], key=sum)
    return accesses


def output_of(*command: str | Path, given: str = "") -> str:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


class Plugin:
    def __init__(self, path: Path) -> None:
        def dump(what: str) -> str:
            return output_of("c++filt", given=output_of("cuobjdump", "-arch", "sm_90", what, path))

        usage = re.findall(r"Function (.*):\n\s+REG:(\d+) STACK:(\d+)", dump("-res-usage"))
        self.usage = {name: (int(registers), int(stack)) for name, registers, stack in usage}
        functions = dump("-sass").split("Function : ")[1:]
        self.code = dict(function.split("\n", 1) for function in functions)

    def columns(self, pattern: str) -> str:
        names = [name for name in self.usage if re.search(pattern, name)]
        if len(names) != 1:
            sys.exit(f"{len(names)} kernels for sm_90 match '{pattern}', and one should")
        registers, stack = self.usage[names[0]]
        accesses = read_accesses(self.code[names[0]])
        blocks = min(8, 65536 // (256 * 8 * -(-registers // 8)))  # of 256 threads
        loads, stores = (
            ", ".join(f"{count}x{width}" for width, count in sorted(widths.items(), reverse=True))
            for widths in (accesses.loads, accesses.stores)
        )
        kilobytes = sum(accesses.in_flight) * 256 * blocks // 1024
        cells = (loads, stores, len(accesses.in_flight), kilobytes, registers, stack)
        return " | ".join(map(str, cells))


def simulated_microseconds(build: Path) -> Counter[str]:
    """Of each of isotrain's own ops, in a step of each job together."""
    microseconds: Counter[str] = Counter()
    for job in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder) / "trace.json"
            flags = f"{job} --cluster dgx-h100 --precision bf16 --batch-size 256"
            output_of(build / "bin/iso-sim", *flags.split(), "--trace", trace)
            for event in json.loads(trace.read_text())["traceEvents"]:
                if event["ph"] == "X" and not OF_LIBRARIES.match(event["name"]):
                    microseconds[event["name"].split()[0]] += event["dur"]
    return microseconds


def main() -> None:
    build = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[2] / "build")
    if not all(map(shutil.which, ("cuobjdump", "nvdisasm"))):
        sys.exit("cuobjdump and nvdisasm must be on the path; README.md says where they are from")
    path = build / "bin/libisotrain-cuda.so"
    if not path.exists():
        sys.exit(f"there is no {path}; run make CUDA=1")
    plugin = Plugin(path)
    print("| op and kernel | simulated ms | loads | stores | in flight | KiB | registers | local |")
    print("|---|---:|---|---|---:|---:|---:|---:|")
    for op, microseconds in simulated_microseconds(build).most_common(OPS_SHOWN):
        if op not in KERNELS:
            sys.exit(f"'{op}' is now among the longest ops; add its kernels to KERNELS")
        for i, (part, pattern) in enumerate(KERNELS[op].items()):
            time = "" if i > 0 else f"{microseconds / 1000:.1f}"
            print(f"| `{op}`{part and ', ' + part} | {time} | {plugin.columns(pattern)} |")
    for title, pattern in OTHERS.items():
        print(f"| {title} | | {plugin.columns(pattern)} |")


if __name__ == "__main__":
    main()
