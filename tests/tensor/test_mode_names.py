"""Modes have names, which follow a tensor and stand for the modes' numbers."""

import pickle

import numpy as np
import pytest

import tcomp
from tcomp.arguments import mode_number
from tcomp.cli import main
from tcomp.errors import OptionError

PLAIN = tcomp.SparseTensor.from_dense(np.arange(24.0).reshape(2, 3, 4) % 5 - 1)
NAMED = PLAIN.with_labels({"shop": ["north", "south"], "item": [7, 10, 12], "hour": None})


def test_names_follow_their_modes():
    assert NAMED.mode_names == pickle.loads(pickle.dumps(NAMED)).mode_names == ("shop", "item", "hour")
    assert NAMED.transpose((1, 2, 0)).mode_names == ("item", "hour", "shop")
    assert NAMED[:, 1, 2:].mode_names == ("shop", "hour")
    assert NAMED.reshape(6, 4).mode_names == ("mode1", "hour") and NAMED.reshape(-1).mode_names is None
    assert PLAIN.with_labels(NAMED.labels).mode_names == NAMED.mode_names
    assert PLAIN.mode_names is NAMED.with_labels(list(NAMED.labels)).mode_names is None


@pytest.mark.parametrize("suffix", [".tcomp", ".tns"])
def test_a_file_keeps_names_and_invents_none(tmp_path, suffix):
    for tensor in (NAMED, PLAIN.with_labels(list(NAMED.labels))):
        tcomp.write(path := tmp_path / f"sales{suffix}", tensor)
        assert tcomp.read(path).mode_names == tensor.mode_names
        assert tcomp.read(path).T.mode_names == tensor.T.mode_names


def test_a_decomposition_takes_modes_by_name(tmp_path):
    settings = {"seed": 0, "max_iters": 2, "tol": 0}
    model = tcomp.cp_als(NAMED, 2, nonneg=["item", 0], update_order=["hour", "shop", "item"], **settings)
    same = tcomp.cp_als(PLAIN, 2, nonneg=[0, 1], update_order=[2, 0, 1], **settings)
    assert (model.update_order, model.loss) == ((2, 0, 1), same.loss)
    tcomp.write(tmp_path / "model.npz", model)
    assert tcomp.read(tmp_path / "model.npz").mode_names == NAMED.mode_names


@pytest.mark.parametrize(
    ("mode", "names", "message"),
    [
        ("day", ("shop", "item"), "mode must be a number from 0 to 1 or one of 'shop', 'item', not 'day'"),
        ("day", None, "no names"),
        ("user", ("user", "user"), "2 modes have that name"),
        *((mode, None, "from 0 to 1, not") for mode in (2, -1, True, 1.0, None, [0])),
    ],
)
def test_a_wrong_mode_is_named(mode, names, message):
    with pytest.raises(OptionError, match=message):
        mode_number(mode, 2, names, "mode")


def test_the_command_line_takes_modes_by_name(tmp_path):
    tcomp.write(source := tmp_path / "sales.tcomp", NAMED)
    flags = ["--update-order", "hour,1,item", "--nonneg-modes", "item,shop", "--seed", "0", "-r", "2", "-i", "2", "-q"]
    assert not main(["cpd", str(source), *flags, "-o", str(tmp_path / "model.npz")])
    model = tcomp.read(tmp_path / "model.npz")
    assert model.update_order == (2, 0, 1) and min(model.factors[0].min(), model.factors[1].min()) >= 0
