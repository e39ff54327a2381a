"""Running one job for each case, in threads: inflating, deflating and NumPy all release the interpreter's lock."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed

from dataset_conversion.problems import Problems
from nnunet_ext.progress import track

MOST_DEFAULT_WORKERS = 8


def for_each_case[Item, Result](
    job: Callable[[Item], Result], cases: Mapping[str, Item], problems: Problems, description: str, workers: int | None
) -> dict[str, Result]:
    """Each case's result, in the order of `cases`. A case that raises UserError adds to `problems` instead."""
    pool = ThreadPoolExecutor(workers or min(os.process_cpu_count() or 1, MOST_DEFAULT_WORKERS))
    try:
        futures = {name: pool.submit(job, case) for name, case in cases.items()}
        for future in track(as_completed(futures.values()), description, len(futures)):
            with Problems().noted():  # Anything else, such as a full disk, ends the run at once.
                future.result()
    finally:
        pool.shutdown(cancel_futures=True)
    results = {}
    for name, future in futures.items():
        with problems.noted(name):
            results[name] = future.result()
    return results
