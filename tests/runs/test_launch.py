import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import timm

from timm_sebow.machine import cores

RECIPE = Path(__file__).parents[2] / "recipes" / "search.py"
TINY = ["--width", "8", "--learners", "1", "2", "3", "--search-epochs", "1", "--epochs", "2", "--batch-size", "16"]

EACH_RANK = """
import json, os, sys
from timm_sebow.cli.parsing import parse
from timm_sebow.api import start_run

metrics = start_run(parse(sys.argv[1:])[1]).metrics
with open(f"rank{os.environ['RANK']}.json", "w") as file:
    json.dump(metrics, file)
"""


def test_two_ranks_agree_on_the_topology_and_count_every_image_once(sebow, colours, tmp_path):
    (tmp_path / "each_rank.py").write_text(EACH_RANK)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port}"
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    subprocess.run(
        [sys.executable, *launcher.split(), "each_rank.py", "search", *TINY, "--data", colours, "--output", "run"],
        cwd=tmp_path,
        env=os.environ | {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": loopback},
        check=True,
        timeout=300,
    )
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first["hardware"]["processes"] == 2
    assert (first["selection"], first["final"]) == (second["selection"], second["final"])
    # Eleven images do not divide between two ranks, so padding would show.
    assert {row["validation_images"] for row in first["curves"]} == {first["images"]["validation"]} == {11}

    sebow("evaluate", tmp_path / "run", "--data", colours, "--split", "validation", "--output", tmp_path / "alone.json")
    alone = json.loads((tmp_path / "alone.json").read_text())["final"]
    assert abs(alone.pop("loss") - first["final"].pop("loss")) < 1e-4
    assert alone == first["final"]


def test_the_recipe_under_accelerate_launch_uses_every_core(colours, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [sys.executable, "-m", "accelerate.commands.launch", RECIPE, *TINY, "--data", colours]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)
    run = tmp_path / "runs" / "colours"
    assert json.loads((run / "metrics.json").read_text())["hardware"]["threads"] == cores()
    assert timm.create_model(f"local-dir:{run / 'tree'}", pretrained=True).num_classes == 3
