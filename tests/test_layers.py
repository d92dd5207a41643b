"""Imports point one way, whether they stand at the top of a file, in a function, or under TYPE_CHECKING."""

import ast
from importlib.util import resolve_name
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "timm_sebow"
# A part may import only from the rows above its own. So no method imports another, and no shared folder any of them.
LAYERS = [
    {"errors", "input_config", "machine"},
    {"files", "progress"},
    {"config"},
    {"data"},
    {"core"},
    {"training"},
    {"runs"},
    {"serving"},
    {"sebow", "looks", "forests"},
    {"api"},
    {"benchmark"},
    {"cli"},
    {"__init__", "__main__"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imports(source, package):
    """The full name of all that a file imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def all_imports():
    """Each import of the package: its file, that file's part, and what it imports."""
    for path in sorted(SOURCE.rglob("*.py")):
        file = path.relative_to(SOURCE)
        package = ".".join(["timm_sebow", *file.parent.parts])
        for name in imports(path.read_text(encoding="utf-8"), package):
            yield file.as_posix(), file.with_suffix("").parts[0], name


def test_hidden_imports_are_seen():
    source = "if TYPE_CHECKING:\n    from ..runs.job import Job\ndef later():\n    from .. import cli"
    assert set(imports(source, "timm_sebow.core")) == {"timm_sebow.runs.job.Job", "timm_sebow.cli"}


def test_imports_point_one_way():
    backward = []
    for file, part, name in all_imports():
        if name.startswith("timm_sebow.") and name != "timm_sebow.__version__":
            used = name.split(".")[1]
            if used != part and DEPTH[used] >= DEPTH[part]:
                backward.append(f"{file} imports {name}")
    assert backward == []


def test_only_the_command_line_knows_tyro_and_nothing_patches():
    for file, part, name in all_imports():
        assert not name.startswith(("unittest.mock", "timm.models._input")), file
        assert not name.startswith("tyro") or part == "cli", file
