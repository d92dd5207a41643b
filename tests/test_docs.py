import re
import runpy
import shlex
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from timm_sebow.cli.parsing import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("hub_cards/*/README.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_anchor_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", prose(target), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
            anchor
        )


def test_the_reference_is_that_of_the_docstrings():
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8").strip() == runpy.run_path(
        ROOT / "recipes" / "reference.py"
    )["reference"]()


@pytest.mark.parametrize("name", ["search", "train", "fit", "evaluate", "predict", "export"])
def test_the_reference_states_each_default_once_and_as_the_command_has_it(name):
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    sections = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", page, re.S | re.M))
    rows = r"^\| `(\w+)=?([^`]*)` \|"
    stated = re.findall(rows, sections[name], re.M)
    for owner, keywords in re.findall(r"^As for \[`(\w+)`\]\S* (.*)", sections[name], re.M):
        stated += [row for row in re.findall(rows, sections[owner], re.M) if f"`{row[0]}`" in keywords]

    _, config = parse([name] if name in ("search", "train", "fit") else [name, "model"])
    assert sorted(keyword for keyword, _ in stated) == sorted(vars(config))
    for keyword, default in stated:
        value = getattr(config, keyword)
        assert not default or default == repr(str(value) if isinstance(value, Path) else value), keyword


def test_the_notebook_runs_and_its_results_draw_themselves(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = nbformat.read(ROOT / "docs" / "example.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    drawn = [each for cell in notebook.cells for each in cell.get("outputs", []) if "text/html" in each.get("data", {})]
    assert len(drawn) >= 3 and not list(tmp_path.iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_in_a_code_block_is_understood(page):
    for block in re.findall(r"```[a-z]*\n(.*?)```", page.read_text(encoding="utf-8"), re.S):
        for command in re.findall(r"^(?:\$ |\.venv/bin/)?sebow (.*)", block.replace("\\\n", " "), re.M):
            words = shlex.split(command, comments=True)
            assert parse(words)[0] == words[0]


@pytest.mark.parametrize("page", ["tutorial.md", "photos.md"])
def test_the_guides_programs_run(page, fitted, shades, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(fitted.folder, "runs/caltech101")
    shutil.copy(shades / "test" / "dark red" / "0.png", "photo.jpg")
    programs = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.S)
    assert programs
    for code in programs:
        exec(code, {})
