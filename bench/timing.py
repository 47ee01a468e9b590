"""What a row of the suite is, how its results are checked, and the one timing loop."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Options = argparse.Namespace
ROUNDS = 5
MIN_ROUNDS = 3


class Mismatch(Exception):
    """A library's results are not those of default PyTorch."""


@dataclass
class Entry:
    """One library's turn in a row. `run` does the work once, and `results` are what it gave before any timing."""

    run: Callable[[], object]
    results: Sequence[Any] = ()
    wait: Callable[[], object] = lambda: None  # until the device is idle
    begin: Callable[[], object] = lambda: None  # before each round


@dataclass
class Figures:
    """By contender: "pyconv", "default" for the peer as users call it, and the peer's other modes. Less is better."""

    values: dict[str, float]
    spread: dict[str, float] = field(default_factory=dict)  # the rounds' range, as a share of their median
    error: float | None = None  # what the check found
    extras: dict[str, dict[str, float]] = field(default_factory=dict)  # further figures, by name and contender


Rows = dict[str, Callable[[], Figures]]


def check(results: Mapping[str, Sequence[Any]], tolerance: float) -> float:
    """Hold each contender's arrays to those of "default". Returns the largest relative L2 error."""
    worst = 0.0
    for name, arrays in results.items():
        if name == "default" or not (arrays or name == "pyconv"):
            continue
        for index, (found, expected) in enumerate(zip(arrays, results["default"], strict=True)):
            if np.shape(found) != np.shape(expected):
                raise Mismatch(f"{name}'s result {index} has the shape {np.shape(found)}, not {np.shape(expected)}")
            difference = np.subtract(found, expected, dtype=np.result_type(np.asarray(expected), np.float32))
            error = _length(difference) / (_length(expected) or 1)
            if not error <= tolerance:
                raise Mismatch(f"{name}'s result {index} is off by {error:.1e}, and {tolerance:.0e} is allowed")
            worst = max(worst, error)
    return worst


def _length(array: Any) -> float:
    # Not np.linalg.norm: the threads of NumPy's BLAS would spin on into the timing.
    return float(np.sqrt(np.square(array, dtype=np.float64).sum()))


def _seconds_each(entry: Entry, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        entry.run()
    entry.wait()
    return (time.perf_counter() - start) / calls


def _wait_for_idle_threads() -> None:
    """A library's threads spin for a while after its turn, and would take a core from the next contender."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)  # longer than a scheduler tick, at which other threads' time is counted
        if time.process_time() - before < 0.001:
            return


def race(entries: dict[str, Entry], tolerance: float, seconds: float) -> Figures:
    """Check the results, then give each entry about `seconds`, in rounds that take turns. The median round counts."""
    error = check({name: entry.results for name, entry in entries.items()}, tolerance)
    share = seconds / ROUNDS
    rounds: dict[str, list[float]] = {name: [] for name in entries}
    for turn in range(ROUNDS):
        for name, entry in entries.items():
            times = rounds[name]
            long = times and times[-1] > 2 * share  # such a call is a round of its own, and needs no run-up
            if long and turn >= MIN_ROUNDS:
                continue
            entry.begin()
            _wait_for_idle_threads()
            if long:
                times.append(_seconds_each(entry, 1))
                continue
            deadline = time.perf_counter() + max(share / 4, 0.003)  # a run-up fills the caches
            estimate = _seconds_each(entry, 1)
            while time.perf_counter() < deadline:
                estimate = _seconds_each(entry, 1)
            times.append(_seconds_each(entry, max(1, round(share / estimate))))
    medians = {name: statistics.median(times) for name, times in rounds.items()}
    return Figures(medians, {name: np.ptp(times) / medians[name] for name, times in rounds.items()}, error)
