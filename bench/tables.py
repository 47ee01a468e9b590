"""Results as Markdown."""

import math
import re
from collections.abc import Sequence

from bench.groups import GROUPS, Group
from bench.results import PEERS, Results, speedups
from bench.timing import Figures

UNITS = {"s": 1, "ms": 1e3, "µs": 1e6}
EXTRAS = {
    "megabytes": ("peak MB", "{:,.0f}"),
    "device_megabytes": ("peak MB on the GPU", "{:,.0f}"),
    "accuracy": ("accuracy", "{:.3f}"),
}


def number(value: float) -> str:
    """Three digits, with no exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def ratio(value: float) -> str:
    """Rounded down, and bold where pyconv is slower."""
    return f"**{math.floor(value * 100) / 100:.2f}**" if value < 1 else f"{math.floor(value * 10) / 10:.1f}"


def markdown(heading: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    rule = "|---" + "|--:" * (len(heading) - 1) + "|"
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (heading, *lines))
    return "\n".join([first, rule, *rest])


def listed(group: Group, rows: dict[str, Figures]) -> str:
    present = {name for row in rows.values() for name in row.values}
    columns = {name: text for name, text in ({"pyconv": "pyconv"} | group.columns).items() if name in present}
    ratios = ["× default", "× best"] if len(present.intersection(PEERS)) > 1 else ["×"]
    extras = [key for key in EXTRAS if any(key in row.extras for row in rows.values())]
    lines = []
    for name, row in rows.items():
        cells = [number(row.values[each] * UNITS[group.unit]) if each in row.values else "" for each in columns]
        cells += map(ratio, speedups(row)[: len(ratios)])
        cells += (" / ".join(map(EXTRAS[key][1].format, row.extras.get(key, {}).values())) for key in extras)
        lines.append([name, *cells])
    more = [f"{EXTRAS[key][0]}, pyconv / PyTorch" for key in extras]
    return markdown([f"{group.title}, {group.unit}", *columns.values(), *ratios, *more], lines)


def crossed(group: Group, rows: dict[str, Figures]) -> str:
    """For rows named "line | column": the ratios alone, with the one to the best mode in brackets if it differs."""
    lines: dict[str, dict[str, str]] = {}
    for name, row in rows.items():
        line, column = name.split(" | ")
        default, best = map(ratio, speedups(row))
        lines.setdefault(line, {})[column] = default if default == best else f"{default} ({best})"
    columns = list(dict.fromkeys(column for cells in lines.values() for column in cells))
    body = [[line, *(cells.get(column, "") for column in columns)] for line, cells in lines.items()]
    return markdown([f"{group.title}, ×", *columns], body)


def summary(results: Results) -> str:
    lines = []
    for key, rows in results.groups.items():
        if not GROUPS[key].against_peer:
            continue
        ratios = sorted(speedups(row)[0] for row in rows.values())
        spread = map(ratio, (ratios[0], ratios[len(ratios) // 2], ratios[-1]))
        lines.append(
            [
                GROUPS[key].title,
                str(len(ratios)),
                *(str(sum(each < bound for each in ratios)) for bound in (1, 0.9)),
                *spread,
            ]
        )
    return markdown(
        ["Against default settings", "rows", "under 1×", "under 0.9×", "× least", "× median", "× most"], lines
    )


def sections(results: Results) -> dict[str, str]:
    commands = "\n".join(f"    {command}" for command in results.commands)
    parts = {"machine": "{hardware}; {versions}.\n\n".format(**results.machine) + commands, "summary": summary(results)}
    for key, rows in results.groups.items():
        parts[key] = (crossed if all(" | " in name for name in rows) else listed)(GROUPS[key], rows)
    return parts | {"all": "\n\n".join(parts.values())}


def fill_in(page: str, device: str, results: Results) -> str:
    """`page` with each section between its `<!-- DEVICE SECTION -->` and `<!-- end -->`."""
    parts = sections(results)
    return re.sub(
        rf"(<!-- {device} (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{parts.get(found[2], 'Not measured.')}\n\n{found[3]}",
        page,
        flags=re.DOTALL,
    )
