"""Prints a check's measured and predicted steps.   summary.py VERDICT.json CHOSEN_LAYOUT"""

import json
import statistics
import sys
from pathlib import Path


def main(file: str, chosen: str) -> None:
    verdict = json.loads(Path(file).read_text())
    runs = verdict["runs"][1:]
    errors = []
    for run in runs:
        measured, predicted = run["median_step_seconds"], run["predicted_step_seconds"]
        errors.append(predicted / measured - 1)
        print(
            f"{run['name']:40} {1e3 * measured:8.1f} ms, predicted {1e3 * predicted:8.1f} ms, "
            f"{errors[-1]:+6.1%}  {run['result']}"
        )
    seconds = {run["name"]: run["median_step_seconds"] for run in runs}
    print(f"The mean error is {statistics.mean(map(abs, errors)):.1%}.")
    print(
        f"The planner chose {chosen}: {seconds[chosen] / min(seconds.values()):.3f} of the fastest."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
