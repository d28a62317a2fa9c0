"""Follows the runs in a folder into TensorBoard.   python -m isotrain.tensorboard DIR"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import isotrain

try:
    from tensorboard import program
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.compat.proto.tensor_pb2 import TensorProto
    from tensorboard.plugins.text.summary_v2 import text_pb
    from tensorboard.summary.writer.event_file_writer import EventFileWriter
except ImportError as error:
    raise SystemExit(f"{error}; pip install 'isotrain[tensorboard]' brings it") from error

SUFFIX = ".isotrain"


def scalars(log: isotrain.Log) -> Iterator[tuple[int, str, float]]:
    """Each with its step, counted from 1."""
    steps, tests = log.train, log.eval
    curves = {
        f"train/{name}": steps[name]
        for name in ("loss", "lr", "grad_norm", "loss_scale", "skipped")
    }
    curves["train/accuracy"] = steps["correct"] / steps["samples"]
    curves["train/images_per_second"] = steps["samples"] / steps["step_seconds"]
    for tag, values in curves.items():
        yield from ((step, tag, value) for step, value in enumerate(values.tolist(), 1))
    curves = {
        "test/loss": tests["loss"],
        "test/accuracy": tests["correct"] / tests["samples"],
        "test/top5_accuracy": tests["correct_top5"] / tests["samples"],
    }
    for tag, values in curves.items():
        yield from (
            (step, tag, value)
            for step, value in zip(tests["step"].tolist(), values.tolist(), strict=True)
        )


class Follower:
    """Keeps one run's events equal to its log."""

    def __init__(self, log_file: Path, folder: Path) -> None:
        self.log_file = log_file
        self.folder = folder
        self.stamp: tuple[int, int] | None = None
        self.shown: isotrain.Log | None = None
        for stale in folder.glob(f"events.out.tfevents.*{SUFFIX}"):
            stale.unlink()
        self.writer = EventFileWriter(str(folder), filename_suffix=SUFFIX)

    def continues(self, log: isotrain.Log) -> bool:
        """A run that is resumed from an older checkpoint, or overwritten, does not."""
        return self.shown is not None and all(
            np.array_equal(new[column][: len(old[column])], old[column])
            for new, old, column in (
                (log.train, self.shown.train, "digest"),
                (log.eval, self.shown.eval, "step"),
            )
        )

    def catch_up(self) -> None:
        status = self.log_file.stat()
        if self.stamp == (stamp := (status.st_ino, status.st_mtime_ns)):
            return
        self.stamp = stamp
        log = isotrain.read_log(self.log_file)
        # A log has each step's duration, and ends when it was written.
        ends = np.concatenate([[0], np.cumsum(log.train["step_seconds"])])
        times = status.st_mtime - ends[-1] + ends
        last = {"train": -1, "test": -1}
        if self.shown is not None and self.continues(log):
            last = {
                "train": len(self.shown.train["loss"]),
                "test": int(self.shown.eval["step"].max(initial=-1)),
            }
        else:
            # TensorBoard's default loader forgets a curve from the step of a new point on, and
            # shows no point without a number. The other forgets all before a second start.
            for tag in {tag for _, tag, _ in scalars(self.shown)} if self.shown else ():
                blank = Summary(value=[Summary.Value(tag=tag, tensor=TensorProto())])
                self.writer.add_event(Event(wall_time=times[0], step=0, summary=blank))
            self.writer.add_event(
                Event(wall_time=times[0], step=0, session_log=SessionLog(status=SessionLog.START))
            )
            for tag, fields in (("job", log.job), ("layout", log.layout)):
                block = "\n".join(
                    "    " + line for line in json.dumps(fields, indent=1).splitlines()
                )
                self.writer.add_event(Event(wall_time=times[0], summary=text_pb(tag, block)))
        by_step: dict[int, Summary] = {}
        for step, tag, value in scalars(log):
            if step > last[tag.partition("/")[0]]:
                by_step.setdefault(step, Summary()).value.add(tag=tag, simple_value=value)
        for step in sorted(by_step):
            self.writer.add_event(Event(wall_time=times[step], step=step, summary=by_step[step]))
        self.writer.flush()
        self.shown = log


def follow(runs: Path, logdir: Path, followers: dict[Path, Follower]) -> bool:
    """Returns whether all logs could be read."""
    all_read = True
    for log_file in sorted(runs.rglob("log.h5")):
        name = log_file.parent.relative_to(runs)
        if log_file not in followers:
            followers[log_file] = Follower(
                log_file, logdir / (name if name.parts else runs.resolve().name)
            )
        try:
            followers[log_file].catch_up()
        except (isotrain.InputError, FileNotFoundError) as error:
            print(f"warning: {error}", file=sys.stderr)
            all_read = False
    return all_read


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m isotrain.tensorboard", description="Follows runs into TensorBoard."
    )
    parser.add_argument(
        "runs", type=Path, metavar="DIR", help="a run's folder, or one with runs anywhere below it"
    )
    parser.add_argument("--logdir", type=Path, help="where the events go (DIR/tensorboard)")
    parser.add_argument("--port", type=int, help="on which TensorBoard serves this machine (6006)")
    parser.add_argument(
        "--no-serve", action="store_true", help="only write events, for a TensorBoard of your own"
    )
    parser.add_argument("--once", action="store_true", help="write what the logs have now, and end")
    parser.add_argument(
        "--interval", type=float, default=5, metavar="SECONDS", help="between looks at the logs (5)"
    )
    options = parser.parse_args()
    if not options.runs.is_dir():
        parser.error(f"{options.runs} is not a folder")
    if not 0 < options.interval < 1e6:
        parser.error("--interval must be a positive number of seconds")
    logdir = options.logdir or options.runs / "tensorboard"
    followers: dict[Path, Follower] = {}
    try:
        logdir.mkdir(parents=True, exist_ok=True)
        all_read = follow(options.runs, logdir, followers)
        if options.once:
            if not followers:
                parser.error(f"there is no log.h5 in or below {options.runs}")
            print(f"the events are in {logdir}")
            return 0 if all_read else 2
        if not options.no_serve:
            board = program.TensorBoard()
            board.configure(logdir=str(logdir), port=options.port, load_fast="false")
            print(f"TensorBoard is at {board.launch()}; Ctrl-C ends it", flush=True)
        while True:
            time.sleep(options.interval)
            follow(options.runs, logdir, followers)
    except KeyboardInterrupt:
        return 0
    except (OSError, program.TensorBoardServerException) as error:
        parser.exit(2, f"{parser.prog}: error: {getattr(error, 'msg', error)}\n")
    finally:
        for follower in followers.values():
            follower.writer.close()


if __name__ == "__main__":
    sys.exit(main())
