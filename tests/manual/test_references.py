"""Whatever the manual names exists, and whatever users can name is in the manual."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

import viewsphere
from viewsphere.cli.main import app

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src/viewsphere"
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
FOLDERS = "|".join(
    path.name
    for path in [*SOURCE.iterdir(), *(ROOT / name for name in ("benchmarks", "docs", "examples", "src", "tests"))]
    if path.is_dir() and not path.name.startswith("_")
)
CODE = re.compile(rf"`((?:{FOLDERS})/[\w/.-]*|[\w/]+\.py)(?:::([\w.]+))?`")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def located(path):
    """From the package, from the repository, or by a bare file name that the page's context places."""
    found = [place for place in (SOURCE / path, ROOT / path) if place.exists()] or list(SOURCE.rglob(path))
    assert found, f"{path} does not exist."
    return found[0]


def source_of(path, name):
    """The text of a file, or of a function, class or method in it."""
    text = located(path).read_text("utf-8")
    node = ast.parse(text)
    for part in name.split(".") if name else ():
        node = next((child for child in node.body if getattr(child, "name", None) == part), None)
        assert node, f"{path} has no {name}."
    return ast.get_source_segment(text, node) if name else text


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_the_code_that_a_page_names_exists(page):
    for path, name in CODE.findall(PAGES[page]):
        assert source_of(path, name) if name else located(path)


def test_the_pages_that_the_code_names_exist():
    for path in [*SOURCE.rglob("*.py"), *ROOT.glob("benchmarks/**/*.py")]:
        for page in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8")):
            assert ROOT / page in PAGES, f"{path} names {page}."


def test_every_page_is_in_a_table_of_contents():
    for page in PAGES:
        contents = page.with_name("README.md") if page.parent.name == "how-it-works" else ROOT / "README.md"
        assert page.name == "README.md" or f"{page.name})" in PAGES[contents], page


def test_every_option_and_public_name_is_described():
    manual = "".join(PAGES.values())
    commands = [app[name] for name in app if not name.startswith("-")]
    options = {
        a.name for command in commands for a in command.assemble_argument_collection() if a.field_info.is_keyword_only
    }
    names = [*options, *viewsphere.__all__]
    assert "--min-probability" in options
    assert [name for name in names if not re.search(rf"[`. ]{name}(?![\w-])", manual)] == []


def test_the_table_of_layers_is_the_checked_contract():
    layers = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]["contracts"][0][
        "layers"
    ]
    table = PAGES[ROOT / "docs/architecture.md"].split("\n## ")[1]
    assert [" | ".join(re.findall(r"`(\w+)", cell)) for cell in re.findall(r"(?m)^\| (`[^|]*)", table)] == layers


def citations(text):
    cited = re.findall(r"(Hornegger|Grzegorzek)'s eqs?\. (\d+)(?: and (\d+))?", text)
    return {(paper, int(number)) for paper, *numbers in cited for number in numbers if number}


def test_the_table_of_equations_lists_just_the_places_that_cite_them():
    listed = set()
    for paper, table in re.findall(
        r"### (\w+)'s equations\n((?:(?!#).*\n)*)", PAGES[ROOT / "docs/how-it-works/README.md"]
    ):
        for numbers, row in re.findall(r"(?m)^\| ([\d, ]+) \|(.*)", table):
            equations = {(paper, int(number)) for number in numbers.split(",")}
            for path, name in CODE.findall(row):
                cited = equations & citations(source_of(path, name))
                assert cited, f"{path} {name} does not cite {paper}'s eq. {numbers}."
                listed |= {(equation, located(path)) for equation in cited}
    assert listed == {(eq, path) for path in SOURCE.rglob("*.py") for eq in citations(path.read_text("utf-8"))}
    last = {"Hornegger": 15, "Grzegorzek": 9}
    assert {equation for equation, _ in listed} == {(paper, n + 1) for paper in last for n in range(last[paper])}


def cells(page):
    """Every cell of a page's tables, by its row's first cell and its column's heading. The first of a name counts."""
    found = {}
    for table in re.findall(r"(?m)(?:^\|.*\n)+", PAGES[ROOT / page]):
        headings, _, *rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
        for row in rows:
            for heading, cell in zip(headings[1:], row[1:], strict=True):
                found.setdefault((row[0], heading), cell)
    return found


RATES = {"Found": "recall", "Within 5 px": "px5", "Peer, within 5 px": "Best peer's px5"}
MESH_RATES = {"Found": "recall", "Within 5 px": "px5", "mspd": "mspd"}
TIMES = {"viewsphere": "Command, ms", "SIFT": "Peer"}
# How a row of the README starts, the row of the benchmarks that it repeats, and which column is which.
HEADLINES = [
    ("Learning a 25-second clip", "Videos of 25 s", {"viewsphere": "Seconds", "SIFT": "SIFT: seconds"}),
    ("Searching a 640×480 image", "Videos: pasted", TIMES),
    ("Tracking, a frame", "… tracked", TIMES),
    ("YCB-Video", "YCB-Video: 21 meshes, 72 objects in 15 frames", MESH_RATES),
    ("LM-O from meshes", "LM-O from its 8 meshes", MESH_RATES),
    ("Three objects", "3 handheld videos: pasted", RATES),
    ("The same, 15–40% hidden", "… 15–40% hidden, and relit", RATES),
    ("LM-O, in other", "LM-O, 8 plain objects", RATES),
    ("The LINEMOD cat", "… another recording, often hidden", RATES),
]


def test_each_figure_of_the_readme_is_its_own_cell_of_the_benchmarks():
    measured = cells("docs/benchmarks.md")
    figures = {
        at: match for at, cell in cells("README.md").items() if (match := re.fullmatch(r"([\d.]+) ?(\D+)", cell))
    }
    assert len(figures) == sum(len(columns) for *_, columns in HEADLINES)
    for (row, column), match in figures.items():
        ((source, columns),) = [(source, columns) for start, source, columns in HEADLINES if row.startswith(start)]
        stated = float(match[1]) / (100 if match[2] == "%" else 1)
        assert stated == pytest.approx(float(measured[source, columns[column]])), (row, column)
