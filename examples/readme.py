"""Runs the README's example, with whichever mixcobra is installed."""

from pathlib import Path

readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
exec(readme.split("```python\n")[1].split("```")[0])
