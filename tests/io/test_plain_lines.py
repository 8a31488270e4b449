"""The quick parser of plain lines gives what `np.loadtxt` does, and leaves all other lines to it."""

import random
import warnings

import numpy as np
import pytest

import tcomp
from tcomp.errors import FileFormatError
from tcomp.io.text import coordinates, lines
from tcomp.io.text.digits import plain_columns


def digits(draw, most=8):
    return "".join(draw.choices("0123456789", k=draw.randint(1, most)))


@pytest.mark.parametrize("blank", [" ", "\t"])
def test_integers_of_every_length(blank):
    draw = random.Random(0)
    rows = [[digits(draw) for _ in range(3)] for _ in range(500)]
    columns, floats = plain_columns("\n".join(map(blank.join, rows)), 3)
    assert columns.T.tolist() == [[*map(int, row)] for row in rows] and floats is None


def test_decimals_are_rounded_correctly():
    draw = random.Random(0)
    numbers = [f"{digits(draw, 7)}.{digits(draw)}" for _ in range(5000)]
    columns, floats = plain_columns("\n".join(f"7 {number}" for number in numbers), 2)
    assert columns.tolist() == [[7] * len(numbers)] and floats.tolist() == [*map(float, numbers)]


@pytest.mark.parametrize(
    "text",
    [
        *("", "1", "1 2 3", "1 2\n3", "1 2\n\n3 4", " 1", "1 ", "1,2", "1 -2", "1 2e3", "1 \u0662", "1\x002"),
        *("1 123456789", "1.0 2", "1 2.", "1 .5", "1.5", "1 2.5\n3 4", "1 2.5.5", "1 99999999.99999999"),
    ],
)
def test_other_lines_are_declined(text):
    assert plain_columns(text, 2) is None


def outcome(path, dtype):
    with warnings.catch_warnings(record=True, action="always") as notices:
        try:
            tensor = tcomp.read(path, dtype=dtype)
        except FileFormatError as error:
            return str(error)
    return tensor.coords.tolist(), tensor.values.tobytes(), [str(notice.message) for notice in notices]


def test_damaged_files_read_or_fail_as_without_it(file, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_CHARACTERS", 40)
    draw, failures = random.Random(0), 0
    for _ in range(150):
        point = draw.choice(["", ".25", ".0"])
        text = list("".join(f"{draw.randint(1, 300)} {row + 1} {digits(draw, 3)}{point}\n" for row in range(40)))
        for _ in range(draw.randint(0, 2)):
            text[draw.randrange(len(text))] = draw.choice([*" \t\n.-e#0x", "", "9" * 9])
        path = file(draw.choice(["", "2 40\n300 40\n", "2 30\n300 40\n"]) + "".join(text))
        found = outcome(path, dtype := draw.choice([None, np.int64]))
        with monkeypatch.context() as patch:
            patch.setattr(coordinates, "plain_columns", lambda *_: None)
            patch.setattr(coordinates, "in_parallel", map)
            patch.setattr(coordinates, "_BLOCKS_AT_ONCE", 1)
            assert found == outcome(path, dtype)
        failures += isinstance(found, str)
    assert 20 < failures < 130
