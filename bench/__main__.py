"""Check and time pyconv beside PyTorch, and write a table, JSON and a chart.

Each run adds its rows to the results of the earlier ones in --output. docs/performance.md describes the method.
"""

import argparse
import os
import re
import shlex
import sys
import time
import warnings
from pathlib import Path

from bench import tables
from bench.groups import GROUPS
from bench.results import Results, describe_machine, speedups
from bench.timing import Mismatch, Options

DOCS = Path(__file__).parents[1] / "docs"


def parse(arguments: list[str] | None) -> Options:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; all by default")
    parser.add_argument("-k", "--rows", default="", metavar="TEXT", nargs="+", help="only rows with any of these texts")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--data", metavar="DIR", help="MNIST, Fashion-MNIST and CIFAR-10, as torchvision keeps them")
    parser.add_argument("--effort", type=float, default=1, help="scales the time that each figure gets")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="leave out torch.compile")
    parser.add_argument("--output", type=Path, default=Path("runs/bench"), metavar="DIR")
    parser.add_argument("--fresh", action="store_true", help="forget the earlier results")
    parser.add_argument("--report", action="store_true", help="measure nothing, and write what is stored")
    parser.add_argument("--publish", action="store_true", help="also put the results into docs/")
    options = parser.parse_args(arguments)
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no group is called {unknown.pop()}; there are {', '.join(GROUPS)}")
    if not options.effort > 0:
        parser.error("--effort must be above 0")
    if options.data and not Path(options.data).is_dir():
        parser.error(f"--data: {options.data} is not a folder")
    return options


def command_of(options: Options) -> str:
    """The options that decide the figures."""
    words = ["python", "-m", "bench", *options.groups, *(["-k", *options.rows] if options.rows else [])]
    words += ["--device=cuda"] * (options.device == "cuda") + ["--data", "DIR"] * bool(options.data)
    words += [f"--effort={options.effort:g}"] * (options.effort != 1) + ["--no-compile"] * (not options.compile)
    return shlex.join(words)


def measure(options: Options, path: Path) -> tuple[Results, list[str]]:
    """Run the chosen rows, saving after each. Also returns the rows whose results were wrong."""
    machine, wrong, start = describe_machine(options.device), [], time.perf_counter()
    results = Results.load(path) if path.exists() and not options.fresh else Results(machine)
    if results.machine != machine:
        sys.exit(f"{path} is from another machine or other versions; pass --fresh or another --output")
    wanted = re.compile("|".join(map(re.escape, options.rows)))
    known = {key: GROUPS[key].rows(options) for key in options.groups or GROUPS}
    chosen = [(key, name) for key, rows in known.items() for name in rows if wanted.search(name)]
    if not chosen:
        sys.exit("no row was chosen; those on real data need --data")
    results.commands = list(dict.fromkeys([*results.commands, command_of(options)]))
    for key, name in chosen:
        rows = results.groups.get(key, {})
        try:
            rows[name] = row = known[key][name]()
            times = ", ".join(f"{who} {tables.number(seconds * 1e3)}" for who, seconds in row.values.items())
            outcome = "{:5.2f}x {:5.2f}x  ".format(*speedups(row)) + f"{name}: {times} ms"
        except Mismatch as error:
            rows.pop(name, None)
            wrong.append(outcome := f"WRONG {name}: {error}")
        print(f"{time.perf_counter() - start:4.0f} s {outcome}", flush=True)
        results.groups[key] = {each: rows[each] for each in known[key] | rows if each in rows}
        results.groups = {each: results.groups[each] for each in GROUPS if results.groups.get(each)}
        results.save(path)
    return results, wrong


def write(results: Results, folder: Path, device: str) -> None:
    folder.mkdir(exist_ok=True)
    results.save(folder / f"{device}.json")
    if "training" in results.groups:
        from bench import chart

        chart.draw(results, folder / f"{device}.png")


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / f"{options.device}.json"
    if options.report and not path.exists():
        sys.exit(f"there are no results in {path}")
    results, wrong = (Results.load(path), []) if options.report else measure(options, path)
    write(results, options.output, options.device)
    path.with_suffix(".md").write_text(tables.sections(results)["all"] + "\n", encoding="utf-8")
    print(f"\n{tables.summary(results)}\n\nThe tables are in {path.with_suffix('.md')}")
    if wrong:
        sys.exit("\n".join(wrong))
    if options.publish:
        write(results, DOCS / "results", options.device)
        page = DOCS / "performance.md"
        page.write_text(tables.fill_in(page.read_text(encoding="utf-8"), options.device, results), encoding="utf-8")


if __name__ == "__main__":
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # a pool of compilers would start up during the timing
    warnings.simplefilter("ignore")
    main()
