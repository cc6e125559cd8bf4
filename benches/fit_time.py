"""Times a default local stack's whole fit beside that of another build, named in OLD_PYTHON.

git worktree add ../old 8e09327
python -m venv ../old/.venv && ../old/.venv/bin/pip install ../old
OLD_PYTHON=../old/.venv/bin/python python benches/fit_time.py
"""

import os
import pickle
import subprocess
import sys
from functools import partial
from typing import Any

import report
from blending import OTHER_CLASSIFICATION, Lines
from tables import BLEND_REGRESSION

TABLES = [
    table._replace(rows=rows)
    for table in BLEND_REGRESSION + OTHER_CLASSIFICATION
    if table.name in ("diamonds", "casp", "magic")
    for rows in (2000, 20_000)
]
#: What both builds run, each in a process of its own. The first fit pays for the imports.
TIMER = """
import pickle, sys, time, warnings
import mixcobra
warnings.simplefilter("ignore")
timer, problems = pickle.load(sys.stdin.buffer)
for X, y in [(problems[0][0][:50], problems[0][1][:50]), *problems]:
    kind = "Classifier" if y.dtype.kind in "OU" else "Regressor"
    start = getattr(time, timer)()
    getattr(mixcobra, f"LocalStacking{kind}")(random_state=0).fit(X, y)
    print(getattr(time, timer)() - start)
"""


def fit_seconds(python: str, timer: str, threads: int, problems: list[Any]) -> list[float]:
    # PYTHONPATH could lead the other Python to this build.
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" or python == sys.executable}
    env |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    job = pickle.dumps((timer, problems))
    printed = subprocess.check_output([python, "-c", TIMER], input=job, env=env)
    return [float(line) for line in printed.split()[1:]]


def compare(timer: str, threads: int) -> Lines:
    problems = [table.load() for table in TABLES]
    pythons = sys.executable, os.environ["OLD_PYTHON"]
    times = [fit_seconds(python, timer, threads, problems) for python in pythons]
    yield "Table", "Rows", "mixcobra", "Commit 8e09327", "Ratio"
    for table, (_, y), ours, theirs in zip(TABLES, problems, *times, strict=True):
        durations = map(report.duration, (ours, theirs))
        yield table.name, f"{len(y):,}", *durations, f"{ours / theirs:.2f}"


SECTIONS = {
    "fit-processor": partial(compare, "process_time", 1),
    "fit-clock": partial(compare, "perf_counter", 2),
}

if __name__ == "__main__":
    report.main("accuracy.md", SECTIONS, __doc__)
