import subprocess
import sys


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
