"""A training step on several threads against the same step on one."""

from functools import partial

import numpy as np

import pyconv
from bench import training
from bench.modes import Mode, starting_state
from bench.networks import REFERENCE, Workload
from bench.timing import Entry, Figures, Options, Rows, race
from pyconv.engine import configure, configured


def entry(work: Workload, state: dict[str, np.ndarray], threads: int) -> Entry:
    configure(threads=threads)
    made = training.entry(Mode("pyconv", "cpu"), work, state)

    def begin() -> None:
        configure(threads=threads)  # which forgets the plans
        made.run()
        made.wait()

    made.begin = begin
    return made


def measure(work: Workload, threads: int, options: Options) -> Figures:
    state = starting_state(work)
    with configured(threads=threads):
        entries = {"pyconv": entry(work, state, threads), "default": entry(work, state, 1)}
        return race(entries, training.TOLERANCE, options.effort)


def rows(options: Options) -> Rows:
    counts = sorted({2, pyconv.get_num_threads()} - {1}) if options.device == "cpu" else []
    return {
        f"{name}, {threads} threads": partial(measure, work, threads, options)
        for threads in counts
        for name, work in REFERENCE.items()
    }
