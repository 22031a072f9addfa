"""topk_routing, against PyTorch."""

import pytest
import torch

import kerndex

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize(("experts", "topk"), [(8, 2), (60, 4), (1024, 10)])
def test_softmax(machine, experts, topk, renormalize):
    logits = machine.normal(2, 3, experts, dtype=torch.float32)
    weights, ids = machine.lib.topk_routing(logits, topk, renormalize=renormalize)
    scores, expected = logits.softmax(-1).topk(topk)
    assert torch.equal(ids, expected.int())
    torch.testing.assert_close(weights, scores / scores.sum(-1, True) if renormalize else scores)


@pytest.mark.parametrize(("experts", "groups", "kept"), [(256, 8, 4), (384, 1, 1), (1020, 30, 2)])
def test_groups_and_a_bias(machine, experts, groups, kept):
    logits = machine.normal(9, experts, dtype=torch.float32)
    # Negative ranks, which a mask of 0 would put beneath the groups that are left out.
    bias = machine.normal(experts, dtype=torch.float32) / 4 - 3
    options = {"bias": bias, "groups": groups, "top_groups": kept, "scale": 2.5}
    weights, ids = machine.lib.topk_routing(
        logits, 8, scoring="sigmoid", ids_dtype="int64", **options
    )
    ranks = (logits.sigmoid() + bias).view(9, groups, -1)
    sums = ranks.topk(2).values.sum(-1)
    ranks[sums < sums.topk(kept).values[:, -1:]] = -INF
    assert torch.equal(ids, ranks.flatten(1).topk(8).indices)
    torch.testing.assert_close(weights, 2.5 * logits.sigmoid().gather(1, ids))


def test_ties_go_to_the_lower_id(machine):
    logits = machine.full((1, 200), 0, torch.float32)
    logits[0, [199, 70, 6]] = 1
    assert machine.lib.topk_routing(logits, 5).ids.tolist() == [[6, 70, 199, 0, 1]]
    grouped = machine.lib.topk_routing(logits, 4, groups=4, top_groups=2)
    assert grouped.ids.tolist() == [[6, 70, 0, 1]]


@pytest.mark.parametrize("groups", [{}, {"groups": 4, "top_groups": 1}])
@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_ids_are_distinct_and_in_range_whatever_the_logits_hold(machine, scoring, groups):
    values = torch.tensor([NAN, INF, -INF, 0, 3e38, -3e38], device=machine.device)
    logits = torch.cat((values[:, None].expand(6, 8), values[torch.randint(6, (40, 8))]))
    for bias in (None, logits[-1]):
        ids = machine.lib.topk_routing(logits, 2, scoring=scoring, bias=bias, **groups).ids
        assert ((ids >= 0) & (ids < 8)).all() and (ids[:, 0] != ids[:, 1]).all()


def test_a_nan_ranks_last_and_scores_of_0_stay_0(machine):
    logits = torch.tensor([[NAN, -1, 1], [-INF] * 3], device=machine.device)
    weights, ids = machine.lib.topk_routing(logits, 2, scoring="sigmoid", renormalize=True)
    assert ids.tolist() == [[2, 1], [0, 1]] and weights[1].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("experts", "options", "cause"),
    [
        (1025, {}, "logits must have from 1 to 1024 experts"),
        (8, {"topk": 9}, "topk is 9, but there are 8"),
        (8, {"topk": -1}, "topk must be"),
        (8, {"groups": 3}, "3 groups do not divide"),
        (8, {"groups": 0}, "groups must be"),
        (8, {"top_groups": 2}, "top_groups is 2, but there are only 1 groups"),
        (8, {"topk": 3, "groups": 4, "top_groups": 1}, "topk is 3, but there are 2"),
        (8, {"scoring": "tanh"}, "scoring"),
        (8, {"scale": NAN}, "scale must be"),
    ],
)
def test_a_bad_call_names_its_argument(machine, experts, options, cause):
    with pytest.raises(kerndex.ArgumentError, match=cause):
        machine.lib.topk_routing(machine.normal(2, experts, dtype=torch.float32), **options)
