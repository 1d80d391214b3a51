"""How rows are cut into runs, and where small jobs are run."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from chunkstore.writing import cut_runs, run_small_jobs


def test_runs_follow_the_size_of_each_row_and_cover_all():
    runs = list(cut_runs(np.array([1] * 10 + [2**30] * 3), most_rows=4))
    assert runs == [range(4), range(4, 8), range(8, 10), range(10, 11), range(11, 12), range(12, 13)]
    assert list(cut_runs(np.ones(10, int), most_rows=4, start=1, multiple=3)) == [range(1, 6), range(6, 10)]


def test_small_jobs_stay_in_this_thread_until_they_wait():
    def job(seconds):
        return lambda: time.sleep(seconds) or threading.current_thread()

    with ThreadPoolExecutor(2) as pool:
        threads = list(run_small_jobs(pool, map(job, [0, 0.3, 0, 0]), ahead=2, rows_each=1))
    assert threads[0] is threading.current_thread() and threading.current_thread() not in threads[2:]
