"""python -m benchmarks: every row, or those named."""

import argparse
import contextlib
import multiprocessing
import os
import platform
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.measuring import measure
from benchmarks.rows import rows
from benchmarks.server import FileServer

NETWORK_DELAY_SECONDS = 0.030
QUIET_PEERS = ("LITDATA_DISABLE_VERSION_CHECK", "HF_HUB_OFFLINE", "HF_DATASETS_DISABLE_PROGRESS_BARS", "TQDM_DISABLE")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Run chunkstore beside its peers.")
    parser.add_argument(
        "rows", nargs="*", help="mnist, raw, zstd, gzip, jpeg, crop, cold, convert, foreign, remote, remote-block"
    )
    parser.add_argument(
        "--data", type=Path, default=Path(__file__).parents[2] / "shared/data", help="holds mnist/, coco/ and camera12/"
    )
    parser.add_argument("--work", type=Path, help="keep the files that are made here, for the next run")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of each set to use")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least time that one repeat takes")
    parser.add_argument("--only", help="run only the contenders with one of these words, separated by commas")
    parser.add_argument("--chart", type=Path, help="draw the results in this file")
    arguments = parser.parse_args()
    if not (arguments.data / "mnist").is_dir():
        parser.error(f"{arguments.data} holds no mnist/; see docs/performance.md")
    os.environ.update(dict.fromkeys(QUIET_PEERS, "1"))

    with contextlib.ExitStack() as stack:
        # Not in the system's temporary folder, which may be in RAM and so never cold.
        work = (
            arguments.work or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".bench-", dir=".")))
        ).resolve()
        work.mkdir(parents=True, exist_ok=True)
        server = stack.enter_context(FileServer(work, NETWORK_DELAY_SECONDS))
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        stack.callback(process.kill)
        known = {row.key: row for row in rows(arguments.data, work, arguments.scale, server.url)}
        if unknown := set(arguments.rows) - known.keys():
            parser.error(f"there is no row {min(unknown)}")
        print(f"{platform.platform()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}\n")
        print(report.HEADER, flush=True)
        results = {}
        for row in (known[key] for key in arguments.rows or known):
            chosen = [
                each for each in row.contenders if any(word in each.name for word in (arguments.only or "").split(","))
            ]
            results[row.title] = measure(chosen, arguments.repeats, arguments.seconds)
            print("\n".join(report.table_lines(row.title, results[row.title])), flush=True)
    if arguments.chart:
        report.draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
