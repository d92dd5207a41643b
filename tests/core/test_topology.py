import dataclasses

import pytest

from timm_sebow import Topology


def test_reads_as_the_paper_does():
    topology = Topology([[0], [0, 0], [0, 0, 1]])
    assert topology.parents == [[0], [0, 0], [0, 0, 1]]
    assert topology.counts == [1, 1, 2, 3]
    assert topology.children((2, 0)) == [(3, 0), (3, 1)]
    assert topology.path((3, 2)) == [(0, 0), (1, 0), (2, 1), (3, 2)]
    assert not topology.is_chain


def test_leaves_in_any_section_and_exits_have_solvers():
    assert Topology([[0, 0], [1]], exits=[[0, 0]]).solvers == [(0, 0), (1, 0), (2, 0)]
    assert Topology.chain(3).is_chain
    assert not Topology([[0], [0]], exits=[[1, 0]]).is_chain


def test_is_an_immutable_value():
    topology = Topology([[0], [0, 0]])
    topology.parents[1].append(0)
    assert topology == Topology(((0,), (0, 0)))
    assert len({topology, Topology([[0], [0, 0]]), Topology([[0], [0, 0]], [[0, 0]])}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        topology.parents = []


@pytest.mark.parametrize(
    "parents",
    ["[[0]]", [0], [[]], [[1]], [[-1]], [[0], [0, 1]], [[0.0]], [[True]], [[None]], [[0] * 65], [[0]] * 16, {0: [0]}],
)
def test_refuses_invalid_parents(parents):
    with pytest.raises(ValueError, match="topology"):
        Topology(parents)


@pytest.mark.parametrize("exits", [[[2, 0]], [[1, 1]], [[3, 0]], [[0, 0], [0, 0]], [0, 0], [[0]], "x", [[0, 0]] * 99])
def test_refuses_invalid_exits(exits):
    with pytest.raises(ValueError, match="exit"):
        Topology([[0], [0]], exits)
