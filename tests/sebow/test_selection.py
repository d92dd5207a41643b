from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from timm_sebow import Topology
from timm_sebow.sebow.selection import select_by_reach

ROOT = [[1.0], [1.0]]


def outcomes(selection):
    return {(d.section, d.learner): (d.kept, d.reason) for d in selection.decisions}


def test_keeps_learners_above_the_threshold_under_their_strongest_inputs():
    selection = select_by_reach(
        [[0.6, 0.4], [0.5, 0.125, 0.2, 0.175]], [ROOT, [[0.1, 0.9], [1, 0], [0.7, 0.3], [0.4, 0.6]]]
    )
    assert selection.topology.parents == [[0, 0], [1, 0, 1]]
    assert outcomes(selection)[2, 1] == (False, "not above 12.5%")
    assert "a tree with 3 leaves" in selection.describe()


def test_an_orphan_takes_the_strongest_kept_parent():
    selection = select_by_reach([[0.1, 0.9], [0.5, 0.5]], [ROOT, [[0.8, 0.2], [0.3, 0.7]]])
    assert selection.topology.parents == [[0], [0, 0]]
    assert "its strongest input, learner 0, was dropped" in outcomes(selection)[2, 0][1]


def test_childless_learners_go_and_a_chain_is_called_a_chain():
    selection = select_by_reach([[0.5, 0.5], [0.5, 0.5], [1.0, 0.0]], [ROOT, [[1, 0], [0, 1]], [[0, 1], [1, 0]]])
    assert selection.topology == Topology.chain(4)
    assert [node for node, (_, why) in outcomes(selection).items() if "no kept learner reads" in why] == [
        (1, 0),
        (2, 0),
    ]
    assert "The result is a chain" in selection.describe()


def test_the_budget_drops_the_least_reached_leaf_and_its_branch():
    statistics = [[0.5, 0.5], [0.45, 0.2, 0.35]], [ROOT, [[1, 0], [0, 1], [1, 0]]]
    selection = select_by_reach(
        *statistics, excess=lambda topology: "too many nodes" if len(topology.nodes) > 5 else None
    )
    assert selection.topology.parents == [[0], [0, 0]]
    assert "a tree with too many nodes" in outcomes(selection)[2, 1][1]


@st.composite
def statistics(draw):
    counts = [1, *draw(st.lists(st.integers(1, 8), max_size=4))]
    number = st.one_of(st.floats(0, 1), st.floats(), st.sampled_from([0.0, 0.25]))

    def row(length):
        return draw(st.lists(number, min_size=length, max_size=length))

    wiring = [[row(above) for _ in range(count)] for above, count in pairwise(counts)]
    return [row(count) for count in counts[1:]], wiring


@settings(max_examples=200)
@given(statistics(), st.integers(0, 30))
def test_any_statistics_give_a_valid_tree(statistics, budget):
    reach, wiring = statistics
    selection = select_by_reach(
        reach, wiring, excess=lambda topology: "too many nodes" if len(topology.nodes) > budget else None
    )
    topology = selection.topology
    assert len(topology.counts) == len(reach) + 1
    assert {section for section, _ in topology.solvers} == {len(reach)}
    assert topology.is_chain or len(topology.nodes) <= budget
    assert len(selection.decisions) == sum(map(len, reach))
    assert sum(decision.kept for decision in selection.decisions) == len(topology.nodes) - 1
    assert all(decision.reason for decision in selection.decisions)
