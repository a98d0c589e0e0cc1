import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ordinal_rcnn.structures.memory import MemoryBudget


def test_threads_stay_within_the_limit_and_a_larger_one_runs_alone():
    budget, held, seen = MemoryBudget(100), [], []

    def work(size):
        with budget.reserve(size):
            held.append(size)
            threading.Event().wait(0.001)
            seen.append(list(held))
            held.remove(size)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, np.random.default_rng(0).integers(1, 130, 200)))
    assert all(sum(sizes) <= 100 or len(sizes) == 1 for sizes in seen)


def test_reservations_that_fit_run_together():
    budget, both_in = MemoryBudget(100), threading.Barrier(2)

    def work(size):
        with budget.reserve(size):
            both_in.wait(30)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, (60, 40)))
