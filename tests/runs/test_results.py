import pytest
import timm

import timm_sebow
from timm_sebow.runs.reports.report import key_figures, summary_html, write_report
from timm_sebow.runs.reports.results import results_table
from timm_sebow.runs.reports.summary import summary_of
from timm_sebow.runs.saved.card import write_card


def final(per_class, images=100, traffic=(), split="test"):
    known = [accuracy for accuracy in per_class if accuracy is not None]
    mean = sum(known) / len(known)
    figures = {f"{name}_{path}_path": mean for name in ("accuracy", "top5") for path in ("multi", "single")}
    costs = {"params": 9, "params_single_path": 5, "macs_multi_path": 900, "macs_single_path": 500}
    classes = {"per_class_accuracy": per_class, "per_class_images": [0 if a is None else images for a in per_class]}
    return {"split": split, "images": images * len(known), "leaf_traffic": list(traffic), **figures, **costs, **classes}


def fit_metrics(test, estimate=(0.95, 0.95)):
    looks = {"standard_error": 0.01}
    return {
        "final": test,
        "cross_validation": final(estimate, 200, split="cross-validation"),
        "looks": looks,
        "job": "fit",
    }


@pytest.mark.parametrize(("traffic", "branches"), [([], False), ([1.0], False), ([0.5, 0.5], True)])
def test_only_a_tree_that_branches_is_described_by_paths_and_leaves(traffic, branches):
    text = results_table(final([0.9, 0.9], traffic=traffic))
    assert [word in text for word in ("multi-path", "single-path", "per leaf")] == [branches] * 3


def test_a_look_trees_figures_speak_of_looks_in_new_and_older_files(fitted):
    assert "-path" not in results_table(fitted.metrics["final"])
    metrics = fitted.metrics | {"final": final([1.0] * len(fitted.metrics["class_names"]), traffic=[1.0, 0.0])}
    text = str(summary_of(metrics))
    assert "each look answers" in text and "-path" not in text and "leaf" not in text
    assert not list(summary_of(metrics).cautions())


@pytest.mark.parametrize(("classes", "shown"), [(10, False), (11, True)])
def test_top5_needs_more_than_ten_classes(classes, shown):
    assert ("top-5" in results_table(final([0.5] * classes))) == shown


@pytest.mark.parametrize(
    ("test", "estimate", "warned"),
    [
        (final([0.7, 0.7]), [0.95, 0.95], True),
        (final([0.8, 0.8], images=5), [0.95, 0.95], False),
        (final([0.93, 0.93]), [0.95, 0.95], False),
        (final([1.0, 1.0]), [0.8, 0.8], False),
        (final([0.6, None]), [0.6, 1.0], False),
    ],
)
def test_a_shortfall_is_one_that_chance_and_missing_classes_do_not_explain(test, estimate, warned):
    assert bool(summary_of(fit_metrics(test, estimate)).warnings()) == warned


def test_a_trained_models_summary_leads_with_a_shortfall_too(make_classes, tmp_path):
    make_classes(tmp_path / "data" / "train", {"red": 40, "green": 40})
    make_classes(tmp_path / "data" / "test", {"green": 20, "red": 20}, seed=1)  # Each has the other's colour.
    result = timm_sebow.train(tmp_path / "data", width=8, epochs=4, topology=[[0]], validation_share=0.25)
    assert "far short of the" in str(result).splitlines()[0]
    assert not any("learned next to nothing" in caution for caution in summary_of(result.metrics).cautions())


def test_every_account_leads_with_a_shortfall_and_counts_the_copies_left_out(fitted, tmp_path):
    classes = len(fitted.metrics["class_names"])
    metrics = fitted.metrics | {
        "final": final([0.3] * classes) | {"copies_left_out": 17},
        "cross_validation": final([0.99] * classes, split="cross-validation"),
    }
    model = timm.create_model("test_resnet", num_classes=classes)
    write_report(tmp_path / "report.html", model, (3, 16, 16), metrics["class_names"], metrics)
    card = write_card(fitted.model, None, metrics)
    for text in (str(summary_of(metrics)), card, summary_html(model, metrics), (tmp_path / "report.html").read_text()):
        before, _, after = text.partition("its balanced accuracy is 30.0%, far short of the 99.0%")
        assert "17 test image(s) were left out" in after
        assert "MACs" not in before and "-path" not in text


def test_the_key_figures_give_a_teachers_saving_and_no_accuracy_that_is_not_known():
    figures = final([0.9, 0.9])
    taught = summary_of({"job": "fit", "final": figures, "imitation": {"teacher_macs": 2000}})
    assert [value for value, _ in key_figures(taught)] == ["90.0%", "25%", "500", "9"]
    unknown = summary_of({"final": figures | {"no_estimate": True}})
    assert [value for value, _ in key_figures(unknown)] == ["500", "9"]


def test_a_reports_top_is_a_few_figures_and_the_picture_of_the_looks(fitted):
    top = (fitted.folder / "report.html").read_text().partition("<body>")[2].partition("<h2>")[0]
    before_picture, _, picture = top.partition("<svg")
    assert f"{fitted.metrics['final']['accuracy_single_path']:.1%}" in before_picture
    assert before_picture.count("<p") == 1
    assert all(look.mother in picture for look in fitted.model.looks)
    assert all(f"{share:.1%}" in picture for share in fitted.model.shares)
    assert "shares are of held-out images" in picture
