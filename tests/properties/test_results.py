"""Random instances on random problems: on an emulator, and on the GPU that is present."""

from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest
import torch

import kerndex
from kerndex.dispatch.arguments import base_name, nested
from kerndex.dtypes import DTYPES, bytes_of, elements_in
from kerndex.ops import op_named
from kerndex.verify.buffers import Buffer
from kerndex.verify.runner import check_case
from support.building import library_of
from support.four_rules import broken_rules
from support.machine import gpu_target
from support.random_manifests import OPS, random_manifest
from support.random_problems import Draw, random_case

EMULATORS = ("emu-gfx942", "emu-gfx1201", "emu-gfx950", "emu-gfx1100", "emu-gfx90a", "emu-gfx1250")
GPU = pytest.param("gpu", marks=pytest.mark.gpu)


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        emulators = EMULATORS if metafunc.config.getoption("--all") else EMULATORS[:1]
        metafunc.parametrize("target", [*emulators, GPU])


@cache
def random_library(target, count):
    random = Random(target)
    manifests = (random_manifest(random, op, target) for op in OPS * count)
    return library_of("---\n".join(manifests), target)


@pytest.fixture
def drawn(request, target):
    """A library of random instances of every op."""
    if target == "gpu":
        return random_library(gpu_target(), 3)
    return random_library(target, 3 if request.config.getoption("--all") else 1)


def assert_right(library, instance, case, wave_order=0):
    assert check_case(library, instance, case, wave_order) == [], (instance.id, case)


@pytest.mark.parametrize("op", OPS)
def test_a_problem_is_right_if_it_meets_the_rules_and_else_refused(drawn, op):
    random, right = Random(op), 0
    for number, instance in enumerate(drawn.instances(op) * 16):
        case = random_case(Draw(random, random.choice((0, 0, 0.1))), instance)
        if broken_rules(instance, case):
            with pytest.raises(kerndex.NoInstanceError, match=instance.id):
                check_case(drawn, instance, case)
        else:
            assert_right(drawn, instance, case, number)
            right += 1
    assert right


@pytest.mark.gpu
@pytest.mark.parametrize("op", OPS)
def test_what_ships_is_right_on_random_problems(shipped, op):
    random = Random(op)
    for instance in random.choices(shipped.instances(op), k=60):
        case = random_case(Draw(random, random.choice((0, 0, 0.3))), instance)
        if broken_rules(instance, case):
            choice = shipped.select(case.problem, instance.target)
            instance, case = choice.instance, replace(case, k_batch=choice.k_batch)
        assert_right(shipped, instance, case)


def test_a_plan_takes_groups_of_rows_that_merge(drawn):
    random = Random(0)
    for instance in drawn.instances("rmsnorm2d"):
        cases = (random_case(Draw(random, 0, gaps=False), instance) for _ in range(99))
        merging = (own for own in cases if own.problem.groups > 1 and own.problem.m * own.problem.n)
        assert_right(drawn, instance, next(c for c in merging if not broken_rules(instance, c)))


class Arena:
    """Dense tensors in one piece of memory, each of which can be moved onto another."""

    def __init__(self, op, case, device):
        self.layouts, self.starts, pieces = op.layouts(case.problem), {}, []
        random, structure = np.random.default_rng(0), op.structure(case.problem)
        self.room = max(map(self.size, self.layouts)) // 256 * 256 + 256
        for name, layout in self.layouts.items():
            buffer = Buffer(layout)
            buffer.randomize(random)
            buffer.tensor[...] = structure.get(name, buffer.tensor)
            if case.adjust:
                case.adjust(name, buffer.tensor)
            self.starts[name] = self.room * (2 * len(pieces) + 1)
            pieces.append(buffer.tensor)
        self.first = np.zeros(self.room * (2 * len(pieces) + 1), np.uint8)
        for start, piece in zip(self.starts.values(), pieces, strict=True):
            np.ndarray(piece.shape, piece.dtype, self.first.data, start, piece.strides)[...] = piece
        self.memory = torch.tensor(self.first, device=device)

    def size(self, name):
        layout = self.layouts[name]
        return 0 if 0 in layout.shape else bytes_of(layout.reach[1] + 1, layout.dtype)

    def fresh(self, starts):
        self.memory.copy_(torch.from_numpy(self.first))
        return {
            name: self.memory.view(getattr(torch, DTYPES[dtype].numpy_name)).as_strided(
                shape, strides, elements_in(starts[name], dtype)
            )
            for name, (dtype, shape, strides, _) in self.layouts.items()
        }


@pytest.mark.parametrize("op", OPS)
def test_an_output_that_overlaps_another_tensor_works_or_is_refused(drawn, target, op):
    random, definition, refused = Random(op), op_named(op), 0
    for instance in drawn.instances(op) * 5:
        case = random_case(Draw(random, 0, gaps=False), instance)
        arena = Arena(definition, case, "cuda" if target == "gpu" else "cpu")
        filled = [name for name in arena.layouts if arena.size(name)]
        outputs = [name for name in filled if base_name(name) in definition.outputs]
        if broken_rules(instance, case) or not outputs:
            continue
        plan = drawn.plan(case.problem, instance.target, instance=instance.id, k_batch=case.k_batch)
        apart = arena.fresh(arena.starts)
        # From now on the plan remembers the call, and checks for overlaps in its short way.
        plan(**nested(apart))
        expected = {name: apart[name].double().clone() for name in outputs}
        moves = [(*pair, 0) for pair in sorted(definition.in_place) if set(pair) <= set(filled)]
        for output, other in zip(
            *(random.choices(own, k=6) for own in (outputs, filled)), strict=True
        ):
            shift = random.randrange(1 - arena.size(output), arena.size(other))
            moves.append((output, other, int(shift / 16) * 16 * random.choice((0, 1, 1))))
        for output, other, shift in (move for move in moves if move[0] != move[1]):
            tensors = arena.fresh(arena.starts | {output: arena.starts[other] + shift})
            try:
                plan(**nested(tensors))
            except kerndex.ArgumentError as error:
                assert "overlaps" in str(error)
                assert np.array_equal(arena.memory.cpu().numpy(), arena.first)
                refused += 1
                continue
            # Atomics add in no fixed order.
            slack = 0.02 * getattr(instance.config, "atomic", False)
            for name, value in expected.items():
                found = tensors[name].double()
                torch.testing.assert_close(found, value, rtol=slack, atol=slack, equal_nan=True)
    assert refused
