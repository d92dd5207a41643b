import json
import random
import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import timm
import torch


def recipe(name):
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "recipes" / f"{name}.py"))


def test_random_wiring_is_uniform_over_the_trees_with_those_counts():
    draw, generator = recipe("ablations").random_tree, random.Random(0)
    drawn = Counter(str(draw([1, 2, 3], generator).parents) for _ in range(1200))
    assert len(drawn) == 6
    assert all(150 < count < 250 for count in drawn.values())


@torch.no_grad()
def test_without_receivers_a_learner_reads_the_source_that_sends_to_it(varied_images):
    blueprint = timm.create_model("sebow_supernet", width=8, sections=3, img_size=16).blueprint
    supernet = recipe("ablations").FlowSupernet(blueprint, [1, 2, 2], num_classes=2).eval()
    for key, bias in {"1_0": [-30.0, 30.0], "1_1": [30.0, -30.0]}.items():
        supernet.senders[key].fc.bias.copy_(torch.tensor(bias))
    maps = supernet._maps(varied_images)
    torch.testing.assert_close(maps[3], supernet.learners[2][0](maps[2]), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(torch.tensor(supernet.wiring()[1]), torch.tensor([[0.0, 1.0], [1.0, 0.0]]))


def test_the_ablations_run(colours, tmp_path, capsys):
    ablations = recipe("ablations")
    ablations.main(ablations.Settings(str(colours), tmp_path, 4, 16, search_epochs=1, epochs=1, seeds=(0,)))
    rows = {row["variant"]: row for row in json.loads((tmp_path / "results.json").read_text())}
    assert list(rows) == list(ablations.VARIANTS)
    assert rows["random, same counts"]["counts"] == rows["searched"]["counts"]
    assert rows["no senders"]["single_path"] is None
    assert "| no receivers |" in capsys.readouterr().out


@pytest.mark.parametrize(("table", "method", "sections"), [(4, "SeBoW-C", 4), (5, "SeBoW-C", 5), (8, "SeBoW-A", 4)])
def test_a_table_runs_on_generated_data(table, method, sections, tmp_path, capsys):
    tables = recipe("tables")
    tables.METHODS[method] = "search --width 4"
    tables.main(tables.Settings(table, output=tmp_path, only=(method,), smoke=True))
    (path,) = tmp_path.glob("smoke/*/metrics.json")
    record = json.loads(path.read_text())
    assert (record["images"], record["settings"]["sections"]) == ({"train": 4, "validation": 2}, sections)
    assert f"| {method} |" in capsys.readouterr().out
