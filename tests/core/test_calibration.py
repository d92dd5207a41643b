import pytest
import torch

from timm_sebow.core.calibration import best_inverse_temperature, best_logit_limit, lead_limit_for
from timm_sebow.core.solver import with_lead_limit, with_logit_limit
from timm_sebow.progress import show_probability
from timm_sebow.training.evaluation import Predictions, outcome_columns
from timm_sebow.training.tasks import Outcome


def calibration_error(logits, labels):
    output = logits.log_softmax(1)
    columns = outcome_columns(Outcome(output, output), labels, None)
    return Predictions(columns, logits.shape[1]).figures()["calibration_error"]


@pytest.mark.parametrize("classes", [2, 6, 200])
@pytest.mark.parametrize("cases", [1, 40, 5000])
def test_no_probability_exceeds_what_that_many_right_answers_show(classes, cases):
    logits = torch.randn(64, classes) * torch.logspace(-1, 4, 64)[:, None]
    limited = with_lead_limit(logits, torch.tensor(lead_limit_for(cases, classes)))
    assert torch.equal(limited.argmax(1), logits.argmax(1))
    assert float(limited.softmax(1).max()) == pytest.approx((cases + 1) / (cases + 2), abs=1e-4)


def test_a_limit_calibrates_scores_that_grow_like_probabilities():
    truth = (3 * torch.randn(6000, 100) * (0.3 + 1.5 * torch.rand(6000, 1))).softmax(1)
    labels = truth.multinomial(1)[:, 0]
    scores = truth - truth.mean(1, keepdim=True)
    scores *= best_inverse_temperature(scores[:1000], labels[:1000])
    factor, limit = best_logit_limit(scores[:1000], labels[:1000], torch.ones(1000))
    limited = with_logit_limit(factor * scores, torch.tensor(limit))
    assert calibration_error(limited[1000:], labels[1000:]) < 0.6 * calibration_error(scores[1000:], labels[1000:])


def test_few_mistakes_set_no_limit():
    labels = torch.arange(3).repeat(300)
    assert best_logit_limit(5 * torch.eye(3)[labels] + torch.randn(900, 3), labels, torch.ones(900)) == (1.0, None)


def test_a_probability_is_never_rounded_up_to_certainty():
    assert [show_probability(share) for share in (0.5, 0.99949, 0.99996, 1.0)] == ["50.0%", "99.9%", "99.9%", "99.9%"]
    assert show_probability(0.996, digits=0) == "99%"
