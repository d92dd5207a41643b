"""The programs on the pages about models and the Hub run, and print what the pages show."""

import re
import shutil
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize("page", ["models.md", "hub.md"])
def test_a_pages_programs_print_what_it_shows(page, hub, fitted, shades, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shades, "flowers")
    shutil.copytree(fitted.folder, "runs/flowers")
    shutil.copy(shades / "test" / "dark red" / "0.png", "photo.jpg")
    text = (DOCS / page).read_text(encoding="utf-8")
    # Output is compared where it follows its program at once.
    programs = re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", text, re.S)
    assert programs
    namespace = {}
    for code, shown in programs:
        capsys.readouterr()
        exec(code, namespace)
        assert not shown or capsys.readouterr().out == shown
