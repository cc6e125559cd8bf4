"""Timing, and the tables that the benchmarks print and write into the docs."""

import argparse
import math
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"

#: Yields the header of a table, and then its rows.
Section = Callable[[], Iterable[Sequence[str]]]


def seconds(work: Callable[[], object], budget: float = 1.0) -> float:
    """The best of as many runs as fit in `budget` seconds, and at least one."""
    best, deadline = math.inf, time.perf_counter() + budget
    while best == math.inf or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - start)
    return best


def peak_mebibytes() -> float:
    """This process's peak memory, on Linux or macOS."""
    import resource

    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def duration(value: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if value >= size:
            return f"{rounded(value / size)} {unit}"
    return f"{value * 1e9:.2f} ns"


def rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def main(page: str, sections: Mapping[str, Section], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; all by default")
    parser.add_argument("--write", action="store_true", help=f"update the tables in docs/{page}")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"unknown sections {sorted(unknown)}")
    for name in options.sections or sections:
        print(f"\n{name}")
        lines: list[str] = []
        for row in sections[name]():
            new = [row] if lines else [row, ["---"] * len(row)]
            lines += [f"| {' | '.join(cells)} |" for cells in new]
            print(*lines[-len(new) :], sep="\n", flush=True)
        if options.write:
            _replace(DOCS / page, name, "\n".join(lines))


def _replace(path: Path, name: str, table: str) -> None:
    pattern = re.compile(f"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    text, count = pattern.subn(
        lambda found: f"{found[1]}{table}\n{found[2]}", path.read_text("utf-8")
    )
    if count != 1:
        raise SystemExit(f"{path} has no place for the table {name}")
    path.write_text(text, "utf-8")
