"""python -m benchmarks: every row, or those named."""

import contextlib
import multiprocessing
import os
import platform
import signal
from pathlib import Path

from benchmarks import converting, report, stores
from benchmarks.command_line import parser_for, work_folder
from benchmarks.measuring import measure
from benchmarks.rows import augmenting, caching, checking, containers, patches, recipes, rows, slices
from benchmarks.server import FileServer

NETWORK_DELAY_SECONDS = 0.030
QUIET_PEERS = ("LITDATA_DISABLE_VERSION_CHECK", "HF_HUB_OFFLINE", "HF_DATASETS_DISABLE_PROGRESS_BARS", "TQDM_DISABLE")
QUIET_PEERS += ("NO_ALBUMENTATIONS_UPDATE",)


def main() -> None:
    parser = parser_for("benchmarks", __doc__)
    parser.add_argument("rows", nargs="*", help="keys from docs/performance.md, such as mnist or jpeg")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least time that one repeat takes")
    parser.add_argument("--only", help="run only the contenders with one of these words, separated by commas")
    parser.add_argument("--chart", type=Path, help="draw the results in this file")
    arguments = parser.parse_args()
    os.environ.update(dict.fromkeys(QUIET_PEERS, "1"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Or the paused contenders would be left behind.

    with contextlib.ExitStack() as stack:
        work = stack.enter_context(work_folder(arguments))
        server = stack.enter_context(FileServer(work, NETWORK_DELAY_SECONDS))
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        stack.callback(process.kill)
        known = {row.key: row for row in rows(arguments.data, work, arguments.scale, server.url)}
        known |= {row.key: row for row in caching.rows(arguments.data, work, arguments.scale, server.url)}
        for module in (recipes, augmenting, patches, slices, checking, containers, converting, stores):
            known |= {row.key: row for row in module.rows(arguments.data, work, arguments.scale)}
        if unknown := set(arguments.rows) - known.keys():
            parser.error(f"there is no row {min(unknown)}")
        print(f"{platform.platform()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}\n")
        print(report.HEADER, flush=True)
        results = {}
        for row in (known[key] for key in arguments.rows or known):
            chosen = [
                each for each in row.contenders if any(word in each.name for word in (arguments.only or "").split(","))
            ]
            results[row.title] = measure(chosen, arguments.repeats, arguments.seconds, row.waits)
            print("\n".join(report.table_lines(row.title, results[row.title])), flush=True)
    if arguments.chart:
        report.draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
