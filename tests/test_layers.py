import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "timm_sebow"


def imports(path):
    """The modules that a file imports when it is loaded."""
    package = ".".join(path.parent.relative_to(SOURCE.parent).parts)
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_imports_point_one_way():
    needs = {}
    for path in SOURCE.rglob("*.py"):
        part = path.relative_to(SOURCE).with_suffix("").parts[0]
        used = {name.split(".")[1] for name in imports(path) if name.startswith("timm_sebow.")}
        needs.setdefault(part, set()).update(used - {part})
    order = list(TopologicalSorter(needs).static_order())
    assert order.index("models") < order.index("training") < order.index("runs") < order.index("cli")


def test_only_the_command_line_knows_tyro_and_nothing_patches():
    for path in SOURCE.rglob("*.py"):
        used = set(imports(path))
        assert "unittest.mock" not in used and ("tyro" not in used or path.parent.name == "cli"), path
