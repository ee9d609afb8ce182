import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(name):
    return (ROOT / name).read_text()


def section_of(name, heading):
    return text_of(name).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def blocks_of(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(name), re.MULTILINE | re.DOTALL)


def python_of(name):
    return blocks_of(name, "python")


def run_page(name):
    """Run a page's Python in order, as one module, and return its names."""
    blocks, names = python_of(name), {"__name__": "example"}
    assert blocks
    for block in blocks:
        exec(compile(block, name, "exec"), names)
    return names


def cell_beside(name, label):
    """The code with which the second cell begins, in the table's row that has this label."""
    return re.search(rf"^\| {re.escape(label)} \| `(.*?)`", text_of(name), re.MULTILINE)[1]


def python_under(name, heading):
    """The first block of Python after a heading."""
    section = re.split(f"^#+ {re.escape(heading)}$", text_of(name), flags=re.MULTILINE)[1]
    return re.search(r"^```python\n(.*?)^```", section, re.MULTILINE | re.DOTALL)[1]
