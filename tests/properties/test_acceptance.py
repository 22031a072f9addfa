"""Which random problems are accepted. Nothing is built, so every target takes part."""

from random import Random

import pytest

import kerndex
from kerndex.ops import op_named
from kerndex.select.registry import ManifestRegistry
from kerndex.targets import REAL_TARGETS
from support.building import written
from support.four_rules import RULE_OF, SIGNATURE, UNBREAKABLE, broken_rules
from support.random_manifests import OPS, random_manifest
from support.random_problems import Draw, random_case


@pytest.fixture
def scale(request):
    return 4 if request.config.getoption("--all") else 1


@pytest.fixture(scope="module")
def all_that_ships():
    return ManifestRegistry()


@pytest.mark.parametrize("op", OPS)
def test_a_problem_is_refused_for_the_rules_that_it_breaks_and_no_other(tmp_path, scale, op):
    random, outcomes = Random(op), set()
    targets = random.choices(REAL_TARGETS, k=6 * scale) + ["sm_90a"] * 3 * scale
    text = "---\n".join(random_manifest(random, op, target) for target in targets)
    registry = ManifestRegistry(written(tmp_path / "random.yaml", text))
    for instance in registry.instances() * 25:
        case = random_case(Draw(random, random.choice((0, 0.05, 0.2)), foreign=True), instance)
        broken = broken_rules(instance, case)
        asked = {"target": instance.target, "instance": instance.id, "k_batch": case.k_batch}
        explanation = registry.explain(case.problem, **asked)
        reasons = [reason for refusal in explanation.refusals for reason in refusal.reasons]
        named = {RULE_OF[rule] for rule, _ in reasons}
        outcomes |= broken or {"accepted"}
        if SIGNATURE in broken or (broken and op == "grouped_gemm"):
            # The other rules then mean little; and only the first group at fault is named.
            assert named & broken, (broken, str(explanation))
        else:
            assert named == broken, str(explanation)
        if broken:
            with pytest.raises(kerndex.NoInstanceError) as refusal:
                registry.select(case.problem, **asked)
            assert all(cause in str(refusal.value) for _, cause in reasons)
    assert outcomes >= {"accepted", *RULE_OF.values()} - {"limit", *UNBREAKABLE.get(op, ())}


@pytest.mark.parametrize("op", OPS)
def test_what_ships_takes_any_problem_of_its_signatures(all_that_ships, scale, op):
    random, definition = Random(op), op_named(op)
    for instance in random.choices(all_that_ships.instances(op), k=60 * scale):
        stated = random_case(Draw(random, random.choice((0.1, 0.5, 1))), instance).problem
        inferred, _ = definition.signature.infer(
            definition.layouts(stated), *definition.signature.option_values(stated)
        )
        for problem in (stated, inferred):
            assert all_that_ships.select(problem, instance.target).instance.op == op
