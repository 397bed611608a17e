import numpy as np
import pytest

import nnc
from nnc import needs

WITH_BACKWARD = [command for command in nnc.list_commands() if command.backward]


def masks(plan):
    return plan.inputs, plan.outputs, plan.reads


@pytest.mark.parametrize(
    ("name", "arity", "wanted", "expected"),
    [
        ("ewdiv", None, 0b01, (0b0111, 0b01, 0b0101)),
        ("ewdiv", None, 0b10, (0b1111, 0b11, 0b0111)),
        ("ewdiv", None, 0b11, (0b1111, 0b11, 0b0111)),
        ("ewexp", None, 0b1, (0b111, 0b1, 0b101)),
        ("ewlog", None, 0b1, (0b011, 0b1, 0b011)),
        ("ewsum", 3, 0b010, (0b00111, 0b011, 0b00001)),
        *[("ewprod", 3, wanted, (0b11111, 0b111, 0b01111)) for wanted in range(1, 8)],
        ("ewsub", None, 0b10, (0b0101, 0b10, 0b0001)),
        ("scatter_add", None, 0b100, (0b01101, 0b100, 0b00101)),
    ],
)
def test_plans_keep_the_least_alive(name, arity, wanted, expected):
    plan = nnc.plan_backward(name, wanted, arity=arity)
    assert masks(plan) == expected
    assert plan.command is nnc.get_command(f"{name}_backward")


@pytest.mark.parametrize("forward", WITH_BACKWARD, ids=lambda command: command.stem)
def test_every_plan_is_valid_and_has_the_fewest_outputs(forward):
    arity = 4 if forward.variadic else None
    backward, possible = forward.backward, forward.gradient_mask(arity or 0)
    all_inputs = range(1 << backward.inputs.count(arity or 0))[::-1]
    for wanted in (mask for mask in range(1, 16) if not mask & ~possible):
        plan = nnc.plan_backward(forward, wanted, arity=arity)
        assert nnc.validate(backward, plan.inputs, plan.outputs, arity=arity)
        assert not wanted & ~plan.outputs
        assert not plan.reads & ~plan.inputs
        covers = [
            outputs
            for outputs in range(1 << backward.outputs.count(arity or 0))
            if not wanted & ~outputs
            and any(backward.bitmask(i, outputs, arity) for i in all_inputs)
        ]
        assert plan.outputs.bit_count() == min(map(int.bit_count, covers))


def test_following_a_plan_does_not_misread_a_factor_as_y():
    plan = nnc.plan_backward("ewprod", 0b001, arity=3)
    slots = [np.float32(value) for value in (1, 2, 3, 5, 30)]
    inputs = [
        value if plan.reads >> slot & 1 else nnc.TensorSpec((), "float32")
        for slot, value in enumerate(slots)
    ]
    assert nnc.execute(plan.command, inputs, plan.outputs)[0] == 15


def test_gradients_go_by_name_and_default_to_all():
    assert nnc.plan_backward("ewdiv", "da") == nnc.plan_backward("ewdiv_backward", 0b01)
    assert nnc.plan_backward("ewsum", "dx1", arity=3).outputs == 0b011
    assert nnc.plan_backward("scatter_add").outputs == 0b101


def test_an_absent_numerator_makes_db_read_y():
    assert masks(nnc.plan_backward("ewdiv", inputs=0b10)) == (0b1101, 0b11, 0b1101)


def test_declared_rules_plan_at_any_width():
    arity = 65_534
    plan = nnc.plan_backward("ewprod", 1, arity=arity)
    assert masks(plan) == (2 ** (arity + 2) - 1, 2**arity - 1, 2 ** (arity + 1) - 1)
    with pytest.raises(nnc.LimitError):
        nnc.plan_backward("ewprod", 1, arity=arity + 1)


@pytest.mark.parametrize(
    ("name", "wanted", "error", "message"),
    [
        ("ewsum", 1, nnc.ArgumentError, "ewsum_forward: give arity"),
        ("argmax", 1, nnc.GradientError, "argmax_forward has no backward"),
        ("scatter_add", "dindices", nnc.GradientError, "indices has no gradient"),
        ("ewdiv", 0b100, nnc.MaskError, "past the last gradient"),
        ("ewdiv", "dc", nnc.MaskError, "no slot is named 'dc'"),
        ("ewdiv", -1, nnc.MaskError, "negative"),
    ],
)
def test_impossible_plans_are_refused(name, wanted, error, message):
    with pytest.raises(error, match=message):
        nnc.plan_backward(name, wanted)


def test_a_validator_function_is_searched_past_where_dropping_bits_stops(declare):
    def quotient_rule(inputs, outputs):
        return (inputs & 0b1101, outputs) in ((0b1101, 0b11), (0b0101, 0b01))

    forward = declare(inputs="a b")
    reads = {"da": "g b", "db": "g a b"}
    declare(quotient_rule, "mine_backward", "g a b y", "da db", reads=reads)
    assert masks(nnc.plan_backward(forward, "da")) == (0b0111, 0b01, 0b0101)
    assert masks(nnc.plan_backward(forward, "db")) == (0b1111, 0b11, 0b0111)


@pytest.mark.parametrize(
    "rule",
    [lambda: needs("g y", without="x", gives="dx"), lambda i, o: (i, o) == (0b101, 0b1)],
    ids=["declared", "function"],
)
def test_a_rule_may_forbid_the_forward_input(declare, rule):
    forward = declare()
    declare(rule, "mine_backward", "g x y", "dx")
    assert masks(nnc.plan_backward(forward)) == (0b101, 0b1, 0b101)


def all_present(inputs, outputs):
    return inputs == 4 * outputs + 3 and not outputs & outputs + 1


def test_a_function_of_more_than_16_slots_needs_a_planner(declare):
    forward = declare(inputs="x*")
    declare(all_present, "mine_backward", "g x* y", "dx*")
    assert nnc.plan_backward(forward, 1, arity=7).outputs == 2**7 - 1
    with pytest.raises(nnc.Error, match=r"16 slots.*planner="):
        nnc.plan_backward(forward, 1, arity=8)

    def planner(wanted, arity):
        return 2 ** (arity + 2) - 1, 2**arity - 1, 1

    declare(all_present, "mine_backward", "g x* y", "dx*", planner=planner, replace=True)
    assert masks(nnc.plan_backward(forward, 1, arity=100)) == (2**102 - 1, 2**100 - 1, 1)


@pytest.mark.parametrize("answer", [(0b001, 0b1, 0b001), (0b111, 0b1, 0b1000), (0b011, 0, 0)])
def test_a_planners_wrong_answer_is_refused(declare, answer):
    forward = declare()
    declare(
        lambda: needs("g x", may_give="dx"), "mine_backward", "g x y", "dx",
        planner=lambda wanted, arity: answer,
    )  # fmt: skip
    with pytest.raises(nnc.GradientError, match="mine"):
        nnc.plan_backward(forward, 1)


def test_inputs_declared_without_a_gradient_have_none(declare):
    forward = declare(inputs="x label", no_gradient="label")
    declare(lambda: needs("g x label", gives="dx"), "mine_backward", "g x label y", "dx dlabel")
    assert nnc.plan_backward(forward).outputs == 0b01
    with pytest.raises(nnc.GradientError, match="label has no gradient"):
        nnc.plan_backward(forward, "dlabel")


def test_a_remembered_plan_serves_only_the_same_arguments():
    assert nnc.plan_backward("ewdiv", 1) is nnc.plan_backward("ewdiv", 1)
    for wanted in 1.0, [1]:
        with pytest.raises(nnc.Error, match="wanted"):
            nnc.plan_backward("ewdiv", wanted)


def test_a_new_backward_command_gets_a_new_plan(declare):
    forward = declare()
    for rule in lambda: needs("g x", gives="dx"), lambda: needs("g y", gives="dx"):
        backward = declare(rule, "mine_backward", "g x y", "dx", replace=True)
        assert nnc.plan_backward(forward).command is backward
