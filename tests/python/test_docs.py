"""Every Python block in the manual runs. Cargo's doctests run the Rust ones."""

import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mixcobra

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


PUBLIC = [getattr(mixcobra, name) for name in mixcobra.__all__]
CLASSES = [own for own in PUBLIC if isinstance(own, type)]


@pytest.mark.parametrize(
    "kind", [*CLASSES, mixcobra.core.StandardizedRegressor, mixcobra.core.StandardizedClassifier]
)
def test_each_class_has_an_example_that_runs(kind):
    example = doctest.DocTestParser().get_doctest(kind.__doc__, {}, kind.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0
    assert failed == 0


@pytest.mark.parametrize("kind", CLASSES)
def test_each_public_method_says_what_it_takes_and_returns(kind):
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if method.__module__.startswith("mixcobra") and not name.startswith("_"):
            text = inspect.getdoc(getattr(kind, name)) or ""
            assert "Returns" in text, name
            assert "Parameters" in text or len(inspect.signature(method).parameters) == 1, name
