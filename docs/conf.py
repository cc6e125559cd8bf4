"""Settings of the site that `scripts/docs` builds."""

from typing import Any

import mixcobra

project, release = "mixcobra", mixcobra.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme, html_show_copyright = "furo", False
myst_heading_anchors = 3
default_role = "literal"
templates_path = ["templates"]
exclude_patterns = ["templates"]

autodoc_typehints = "none"
napoleon_use_param, napoleon_use_rtype, napoleon_use_ivar = False, False, True
# Every reference into mixcobra must resolve. Other libraries' manuals are not linked.
nitpicky = True
nitpick_ignore_regex = [("py:.*", r"(?!mixcobra\.).*")]


def setup(app: Any) -> None:
    def is_scikit_learns(_app: Any, _what: str, _name: str, member: Any, *_: Any) -> bool | None:
        """Its docstrings refer to its own manual."""
        owner = getattr(member, "__module__", None) or ""
        return owner.startswith("sklearn") or None

    app.connect("autodoc-skip-member", is_scikit_learns)
