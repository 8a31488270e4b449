"""The first promise: every released name, parameter, command and flag keeps working."""

import json
from pathlib import Path

import pytest
from public_interface import breaches, listing

RELEASED = json.loads((Path(__file__).parent / "released_interface.json").read_text("utf-8"))

# Defaults that have changed on purpose, each as a pair such as ("cp_als", "tol") or ("tcomp cpd", "--tol").
# A value that is given must keep its released meaning.
CHANGED_DEFAULTS = {(function, name) for function in ("cp_als", "cp_many") for name in ("max_iters", "tol")}


def test_the_released_interface_is_kept():
    assert list(breaches(RELEASED, listing(), CHANGED_DEFAULTS)) == []


@pytest.mark.parametrize(
    ("parameters", "fault"),
    [
        ("a b=1 * c=2 d=...", None),
        ("a=0 b=1 c=2 e=3 * d=4 f=5", None),
        ("b=1 a * c=2 d=...", "positional"),
        ("a e=3 b=1 * c=2 d=...", "positional"),
        ("a * b=1 c=2 d=...", "positional"),
        ("a / b=1 * c=2 d=...", "by name"),
        ("a b=1 * e=2 d=...", "c is gone"),
        ("a b=1 * c=2", "d is gone"),
        ("a b * c=2 d=...", "b is now required"),
        ("a b=1 * c=2 d=... e", "e is new and required"),
        ("a b=1 * c=3 d=...", "default of c"),
    ],
)
def test_only_compatible_changes_to_a_signature_pass(parameters, fault):
    found = list(breaches({"f": ["a", "b=1", "*", "c=2", "d=..."]}, {"f": parameters.split(), "g": None}))
    assert [fault in breach for breach in found] == ([True] if fault else [])


def test_a_name_must_stay_and_stay_callable():
    assert list(breaches({"f": ["*"], "g": None}, {"f": None})) == ["f: it cannot be called", "g: it is gone"]


def test_a_flag_may_take_more_values_but_not_fewer():
    released = {"tcomp cpd --init takes svd": None}
    assert not list(breaches(released, {"tcomp cpd --init takes any value": None}))
    assert list(breaches(released, {"tcomp cpd --init takes random": None}))


def test_a_default_may_change_once_it_is_listed():
    assert not list(breaches({"f": ["*", "tol=1e-05"]}, {"f": ["*", "tol=None"]}, {("f", "tol")}))
