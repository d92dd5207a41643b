import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path


def test_import_registers_the_models_and_loads_no_training_library():
    code = """
import sys, timm, timm_sebow
heavy = {"accelerate", "datasets", "matplotlib", "pandas", "sklearn", "tyro"}
print(*timm.list_models("dndf*"), *sorted(heavy & sys.modules.keys()))
print(*timm.list_models("sebow*"))
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    forests, trees = printed.splitlines()
    assert forests == "dndf dndf_resnet18"
    sizes = {f"sebow_{size}_vgg13{kind}" for size in "abc" for kind in ("", "_supernet")}
    assert set(trees.split()) >= sizes | {"sebow_tree", "sebow_supernet"}


def test_flags_are_read_without_the_training_libraries():
    code = """
import sys, timm_sebow.cli
timm_sebow.cli.parse(["benchmark"])
print(*{"accelerate", "datasets", "matplotlib", "pandas", "sklearn"} & sys.modules.keys())
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_every_library_that_the_source_imports_is_declared():
    root = Path(__file__).parents[1]
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["export"]]
    declared = {re.split("[<>=]", line)[0].replace("_", "-") for line in wanted}
    source = "\n".join(path.read_text(encoding="utf-8") for path in (root / "timm_sebow").rglob("*.py"))
    modules = set(re.findall(r"^(?:import|from) (\w+)", source, re.M)) - sys.stdlib_module_names
    providers = packages_distributions()
    assert [name for name in modules if not declared & {own.lower().replace("_", "-") for own in providers[name]}] == []
