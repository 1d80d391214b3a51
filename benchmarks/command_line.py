"""The arguments that the benchmarks share."""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


def parser_for(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument(
        "--data", type=Path, default=Path(__file__).parents[2] / "shared/data", help="holds mnist/, coco/ and camera12/"
    )
    parser.add_argument("--work", type=Path, help="keep the files that are made here, for the next run")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of each set to use")
    return parser


@contextlib.contextmanager
def work_folder(arguments: argparse.Namespace) -> Iterator[Path]:
    if not (arguments.data / "mnist").is_dir():
        sys.exit(f"{arguments.data} holds no mnist/; see docs/performance.md")
    # Not in the system's temporary folder, which may be in RAM and so never cold.
    with (
        contextlib.nullcontext(arguments.work)
        if arguments.work
        else tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as work
    ):
        Path(work).mkdir(parents=True, exist_ok=True)
        yield Path(work).resolve()
