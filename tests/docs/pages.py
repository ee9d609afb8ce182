import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_of(name):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / name).read_text(), re.MULTILINE | re.DOTALL)


def run_page(name):
    """Run a page's Python in order, as one module, and return its names."""
    blocks, names = python_of(name), {"__name__": "example"}
    assert blocks
    for block in blocks:
        exec(compile(block, name, "exec"), names)
    return names


def python_under(name, heading):
    """The first block of Python after a heading."""
    section = re.split(f"^#+ {re.escape(heading)}$", (ROOT / name).read_text(), flags=re.MULTILINE)[1]
    return re.search(r"^```python\n(.*?)^```", section, re.MULTILINE | re.DOTALL)[1]
