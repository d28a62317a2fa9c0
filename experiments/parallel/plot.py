"""Draws predicted against measured steps.   plot.py VALIDATE_SIMULATOR PICTURE FILE.csv..."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def held_out_steps(program: str, file: str) -> dict[str, list[tuple[float, float]]]:
    """By source, each as it was measured and predicted."""
    rows = csv.DictReader(Path(file).read_text().splitlines())
    predictions = json.loads(subprocess.check_output([program, "--parallel", file, "--json"]))
    steps: dict[str, list[tuple[float, float]]] = {}
    for row, prediction in zip(rows, predictions, strict=True):
        is_marked = any(mark in row.get("caveat", "") for mark in ("slow_network", "outlier"))
        if prediction and prediction["held_out"] and row["status"] == "ok" and not is_marked:
            pair = float(row["step_seconds"]), prediction["step_seconds"]
            steps.setdefault(row["source"], []).append(pair)
    return steps


def main(program: str, picture: str, *files: str) -> None:
    figure, axis = plt.subplots(figsize=(7.5, 5.5), layout="constrained")
    ends = [0.03, 300]
    band = [[factor * end for end in ends] for factor in (0.8, 1.2)]
    axis.fill_between(ends, band[0], band[1], color="0.9", label="within 20%")
    axis.plot(ends, ends, color="0.5", linewidth=0.7)
    for file in files:
        for source, steps in held_out_steps(program, file).items():
            measured, predicted = zip(*steps, strict=True)
            axis.scatter(measured, predicted, 12, label=source, zorder=3 - len(steps) / 1000)
    axis.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axis.set(xlabel="measured step, seconds", ylabel="predicted step, seconds")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
