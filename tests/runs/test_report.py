import shutil

import pytest
import timm
import torch
from PIL import Image

from timm_sebow.data.splits import Split
from timm_sebow.runs.reports.report import write_report
from timm_sebow.sebow.leaves import leaf_examples
from timm_sebow.training.evaluation import Measured, Predictions

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def survey_of(labels, taken, predicted, solvers=3):
    columns = {"labels": labels, "taken": taken, "predicted": predicted, "sureness": torch.linspace(1, 0, len(labels))}
    columns["confidence"] = columns["sureness"]
    return Predictions(columns, int(labels.max()) + 1, solvers)


def test_typical_images_take_turns_by_class_and_misrouted_ones_are_the_strays(colours):
    labels = torch.tensor([0, 0, 0, 1, 1, 2, 2, 2, 2])
    taken = torch.tensor([0, 0, 0, 0, 0, 0, 1, 1, 1])
    predicted = torch.tensor([0, 0, 0, 1, 1, 1, 2, 2, 0])
    predictions = survey_of(labels, taken, predicted)
    split = Split.of([str(colours / "red" / f"{row}.png") for row in range(9)], labels)
    tree = timm.create_model("sebow_tree", width=4, topology=[[0, 0, 0]], num_classes=3)
    first, second, empty = leaf_examples(predictions, split, tree, ["a", "b", "c"])
    assert [example.file[0] for example in first["typical_examples"]] == list("03142")
    assert [example[1:] for example in first["misrouted_examples"]] == [("red", "5.png", "c", "b")]
    assert (second["accuracy"], second["misrouted"], empty["accuracy"]) == (pytest.approx(2 / 3), 0, None)

    # An exit with a margin takes the easy images of any class, so none strays there.
    exits = {"topology": [[0], [0, 0]], "exits": [[1, 0]], "exit_margins": [2.0]}
    tree = timm.create_model("sebow_tree", width=4, num_classes=3, **exits)
    assert [leaf["misrouted"] for leaf in leaf_examples(predictions, split, tree, ["a", "b", "c"])] == [0, 0, 0]


def test_the_command_reports_with_and_without_data_and_explains_one_image(
    sebow, refused, branching, colours, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    sebow("explain", branching)
    assert "saved with the tree" in (tmp_path / "report.html").read_text()
    assert "exists already" in refused("explain", branching)

    shutil.copytree(colours / "red", tmp_path / "data" / "=SUM(A1)")
    sebow("explain", branching, "--data", tmp_path / "data", "--output", "data.html")
    page = (tmp_path / "data.html").read_text()
    assert "On 40 images" in page
    assert "counted on the given images" in page

    assert "node 0.0" in sebow("explain", branching, "--image", colours / "red" / "0.png", "--output", "one.html")
    assert "The route" in (tmp_path / "one.html").read_text()


def test_a_report_at_another_threshold_shows_no_figures_of_the_runs_own(sebow, fitted, tmp_path):
    sebow("explain", fitted.folder, "--threshold", 0.1, "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "more than 10%" in page and "accuracy" not in page and "of the images" not in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="Needs Chromium on the PATH.")
def test_in_a_browser_a_thousand_classes_fit_names_stay_text_and_nothing_is_fetched(tmp_path):
    from playwright.sync_api import sync_playwright

    names = ["<script>window.ran=1</script>", *(f"class {number}, " + "a long name " * 9 for number in range(999))]
    file = tmp_path / '"><img src=x onerror=window.ran=1>.png'
    Image.new("RGB", (20, 30), "red").save(file)
    labels = torch.arange(1000).repeat(4)
    taken = torch.cat([labels[:3000] % 4, torch.randint(4, (1000,))])
    predictions = survey_of(labels, taken, labels.roll(1).where(labels < 30, labels), solvers=4)
    shape = {"topology": [[0], [0, 0], [0, 0, 1]], "exits": [[1, 0]], "class_traffic": predictions.class_traffic()}
    tree = timm.create_model("sebow_tree", width=8, img_size=16, **shape)
    measured = Measured("validation", Split.of([str(file)] * 4000, labels), predictions)
    write_report(tmp_path / "report.html", tree, (3, 16, 16), names, {}, measured)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert [url for url in fetched if not url.startswith("data:")] == [page.url]
        assert page.locator("script, [onerror]").count() == 0
        assert page.locator(".mix tbody tr").count() == 1000
        assert page.locator("figcaption").get_by_text(names[0]).count() > 0
        assert page.locator("figure img").first.get_attribute("alt") == file.name
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        for width in (1280, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("document.documentElement.scrollHeight") < 16_000
