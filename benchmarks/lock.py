"""python -m benchmarks.lock: the share of each recipe's time in which the GIL is held.

One thread does all the work, and py-spy samples it from outside. The inverse bounds what any number of cores can gain.
"""

import multiprocessing
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.command_line import parser_for, work_folder
from benchmarks.data import Data
from benchmarks.peers import recipe_peers
from benchmarks.rows import augmenting, patches, recipes

RATE, SECONDS = 200, 5


def _load_for_ever(make: Callable[[], Iterable[Any]], is_warm: Any) -> None:
    loader = make()
    while True:
        for _ in loader:
            pass
        is_warm.set()


def share_held(make: Callable[[], Iterable[Any]], work: Path) -> float:
    context = multiprocessing.get_context("fork")
    is_warm, profile = context.Event(), work / "lock.txt"
    process = context.Process(target=_load_for_ever, args=(make, is_warm))
    process.start()
    try:
        while not is_warm.wait(1) and process.is_alive():
            pass
        options = f"record --gil --format raw --rate {RATE} --duration {SECONDS} --pid {process.pid}".split()
        program = Path(sys.executable).with_name("py-spy")
        subprocess.run([program, *options, "--output", profile], check=True, stdout=subprocess.DEVNULL)
    finally:
        process.kill()
    return sum(int(line.rsplit(maxsplit=1)[1]) for line in profile.read_text().splitlines()) / (RATE * SECONDS)


def main() -> None:
    parser = parser_for("benchmarks.lock", __doc__)
    parser.add_argument("rows", nargs="*", help="keys from docs/performance.md, such as cifar or dino")
    arguments = parser.parse_args()
    with work_folder(arguments) as work:
        function = {"transforms": [partial(recipe_peers.in_python, recipe_peers.python_rounds())], "processes": True}
        makers = {}
        for key, (name, _, _) in recipes.RECIPES.items():
            options = (
                function | {"num_workers": 1, "persistent_workers": True} if key == "python" else {"num_workers": 0}
            )
            makers[key] = partial(
                recipes.loader_for, key, Data(arguments.data, work, name, arguments.scale), ".h5", **options
            )
        volumes = patches.Volumes(arguments.data, work, "volumes", arguments.scale)
        makers["patches"] = partial(patches.loader_for, volumes, ".h5", ["image"], num_workers=0)
        for key in augmenting.BATCH_SIZES:
            data = augmenting.data_for(key, arguments.data, work, arguments.scale)
            makers[key] = partial(augmenting.loader_for, key, data, ".h5", num_workers=0)
        if unknown := set(arguments.rows) - makers.keys():
            parser.error(f"there is no row {min(unknown)}")
        print("| Row | GIL held |\n| --- | ---: |")
        for key in arguments.rows or makers:
            print(f"| `{key}` | {share_held(makers[key], work):.0%} |", flush=True)


if __name__ == "__main__":
    main()
