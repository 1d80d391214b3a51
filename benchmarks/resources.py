"""python -m benchmarks.resources: what a concat of 200 stores, and eight ranks that preload, take of a machine."""

import contextlib
import multiprocessing
import os
import resource
import time
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import numpy as np

import chunkstore
from benchmarks.command_line import parser_for, work_folder
from benchmarks.data import Data
from benchmarks.rows import FIELDS
from benchmarks.scaling import MB, anonymous_bytes, measure_peaks
from benchmarks.server import FileServer
from chunkstore.storage.chunks import DirectChunks

PARTS, RANKS, OPEN_FILES = 200, 8, 256


def _save_parts(data: Data, suffix: str, compression: str, folder: Path) -> None:
    with chunkstore.open(data.store(suffix, compression)) as whole:
        for number, rows in enumerate(np.array_split(np.arange(len(data)), min(PARTS, len(data)))):
            whole.subset(rows).save(folder / f"{number}{suffix}")


def _two_epochs(addresses: list[str]) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    parts = [chunkstore.open(address, fields=FIELDS) for address in addresses]
    loader = chunkstore.Loader(chunkstore.concat(parts) if len(parts) > 1 else parts[0], 256, True)
    for _ in range(2):
        for _ in loader:
            pass


def _count_open_files() -> int:
    return len(os.listdir("/proc/self/fd"))


def _measure_concat(data: Data, suffix: str, compression: str, root: str) -> str:
    folder = data.made(f"-{compression}-parts-{suffix[1:]}", partial(_save_parts, data, suffix, compression))
    merged, joined = (
        measure_peaks(
            partial(_two_epochs, [f"{root}/{path.relative_to(folder.parent)}" for path in paths]),
            [anonymous_bytes, _count_open_files],
        )[1]
        for paths in ([data.store(suffix, compression)], sorted(folder.glob(f"*{suffix}")))
    )
    return f"{joined[0] / merged[0]:.2f}× of {merged[0] / MB:.0f} MB; {joined[1]} files, against {merged[1]}"


def _proportional_bytes() -> int:
    """A page that n processes share counts 1/n in each. Mapped files are left out, since the system can drop them."""
    sizes = dict(line.split()[:2] for line in Path("/proc/self/smaps_rollup").read_text().splitlines()[1:])
    return (int(sizes["Pss_Anon:"]) + int(sizes["Pss_Shmem:"])) * 1024


def _run_rank(path: Path, parent: Connection) -> None:
    """Reports after each step, and waits for the other ranks, so that all are measured while all hold the samples."""
    chunkstore.open(path)[0]  # Imports the codecs.
    before = _proportional_bytes()
    parent.send(None)
    parent.recv()
    with mock.patch.object(DirectChunks, "fetch", autospec=True, side_effect=DirectChunks.fetch) as fetch:
        dataset = chunkstore.open(path, fields=FIELDS, preload=True)
    parent.send(sum(len(ids) * chunks.grid.chunk_bytes for (chunks, ids), _ in fetch.call_args_list))
    for index in range(len(dataset)):
        dataset[index]
    parent.send(None)
    parent.recv()
    parent.send(_proportional_bytes() - before)
    parent.recv()


def _measure_preload(data: Data, suffix: str) -> str:
    path, context, ranks = data.store(suffix, "zstd"), multiprocessing.get_context("spawn"), []

    def gather(is_awaited: bool) -> list[int]:
        for rank in ranks if is_awaited else ():
            rank.send(None)
        return [rank.recv() for rank in ranks]

    with contextlib.ExitStack() as stack:
        for _ in range(RANKS):
            ours, theirs = context.Pipe()
            process = context.Process(target=_run_rank, args=(path, theirs))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            theirs.close()
            ranks.append(ours)
        gather(False)
        started, decoded = time.perf_counter(), sum(gather(True))
        seconds, size = time.perf_counter() - started, data.images().nbytes
        gather(False)
        copies = sum(gather(True)) / size
    return f"{copies:.2f} copies of {size / MB:.0f} MB; decompressed {decoded / size:.2f} times; {seconds:.1f} s"


def main() -> None:
    parser = parser_for("benchmarks.resources", __doc__)
    parser.add_argument("--only", default="", help="run only the measures with this word, such as HTTP or ranks")
    arguments = parser.parse_args()
    with work_folder(arguments) as work, FileServer(work).running() as server:
        data = Data(arguments.data, work, "crops", arguments.scale)
        measures = {f"{RANKS} ranks preload a zstd store": partial(_measure_preload, data)}
        for place, root, compression in (
            ("local", work, "none"),
            ("local", work, "zstd"),
            ("HTTP", server.url, "none"),
        ):
            title = f"A concat of {PARTS} stores against one: {place}, compression {compression}"
            measures[title] = partial(_measure_concat, data, compression=compression, root=str(root))
        print(f"| {len(data):,} samples of 128×128×3 | HDF5 | Zarr |\n| --- | --- | --- |")
        for title, measure in measures.items():
            if arguments.only in title:
                print(f"| {title} | {measure('.h5')} | {measure('.zarr')} |", flush=True)


if __name__ == "__main__":
    main()
