import torch

from timm_sebow.training.evaluation import outcome_columns
from timm_sebow.training.tasks import Outcome


def test_classes_that_tie_do_not_all_count_among_the_top_five():
    output = torch.zeros(8, 8).log_softmax(1)
    columns = outcome_columns(Outcome(output, output), torch.arange(8), None)
    assert columns["rank_single_path"].tolist() == list(range(8))
