import subprocess
import sys


def test_import_registers_the_models_and_loads_no_training_library():
    code = """
import sys, timm, timm_sebow
print(len(timm.list_models("sebow*")), *sorted({"accelerate", "datasets", "sklearn", "tyro"} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "8\n"
