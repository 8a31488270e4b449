"""Predictions, recommendations and factors by label."""

import datetime
import pickle

import numpy as np
import pytest

import tcomp
from tcomp.errors import CoordinateError, OperandError, OperandTypeError, OptionError, ShapeError

RANDOM = np.random.default_rng(0)
FILMS = ["Alien", "Aliens", "Brazil", "Heat", "Up"]
DAYS = np.array(["2024-01-02", "2024-01-09"], "datetime64[D]")
LABELS = {"user": [17, 3, 2**60 + 1], "film": FILMS, "day": DAYS}
PAIR = np.array([2.0, 0.3]), [RANDOM.normal(size=(length, 2)) for length in (3, 5, 2)]
MODEL, PLAIN = tcomp.CPModel(*PAIR, labels=LABELS), tcomp.CPModel(*PAIR)
DENSE = MODEL.todense()
CELL = {"user": 3, "film": "Heat", "day": "2024-01-09"}


@pytest.mark.parametrize("day", ["2024-01-09", DAYS[1], datetime.date(2024, 1, 9), DAYS[1].astype("datetime64[ns]")])
def test_a_cell_is_found_by_its_labels(day):
    assert MODEL.predict({"day": day, "film": "Heat", 0: 3.0}) == pytest.approx(DENSE[1, 3, 1])


def test_one_label_serves_a_whole_list():
    found = MODEL.predict(CELL | {"user": [2**60 + 1, 17], "film": ("Up", "Alien")})
    np.testing.assert_allclose(found, DENSE[[2, 0], [4, 0], 1])
    assert MODEL.predict(CELL | {"user": []}).shape == (0,)
    np.testing.assert_allclose(PLAIN.predict({0: 1, 1: range(5), 2: 0}), DENSE[1, :, 0])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_is_read_by_its_columns(library):
    columns = {"rating": [1, 2], "day": DAYS.tolist(), "film": ["Up", "Heat"], "user": [17, 3]}
    frame = pytest.importorskip(library).DataFrame(columns)
    for given in (frame, frame.set_index(["film", "user"]) if library == "pandas" else frame):
        np.testing.assert_allclose(MODEL.predict(given), DENSE[[0, 1], [4, 3], [0, 1]])


@pytest.mark.parametrize(
    ("cells", "error", "message"),
    [
        (CELL | {"film": "alien"}, CoordinateError, "'film' has no label 'alien'; did you mean 'Alien' or 'Aliens'"),
        (CELL | {"film": ["Up", "Zz", "Qq"]}, CoordinateError, r"'Zz' \(2 of the 3 .* its labels are 'Alien', "),
        (CELL | {"user": 16}, CoordinateError, "the nearest are 17, 3"),
        (CELL | {"user": 2**60}, CoordinateError, "no label"),
        (CELL | {"user": "17"}, CoordinateError, r"no label '17'; did you mean 17\?"),
        (CELL | {"user": None}, CoordinateError, "no label None"),
        (CELL | {"day": "2024-01-08"}, CoordinateError, "the nearest are 2024-01-09, 2024-01-02"),
        (CELL | {"day": 0}, CoordinateError, "no label 0"),
        (CELL | {"flim": "Up"}, OptionError, "one of 'user', 'film', 'day', not 'flim'"),
        (CELL | {0: 3}, OptionError, "'user' is given twice"),
        ({"user": 3}, OptionError, "none for mode 'film' or mode 'day'"),
        (CELL | {"user": [3], "film": FILMS}, ShapeError, "one length, not 1 and 5"),
        (CELL | {"user": [[3], [3, 17]]}, ShapeError, "flat list"),
    ],
)
def test_a_mistake_is_named(cells, error, message):
    with pytest.raises(error, match=message):
        MODEL.predict(cells)


def test_only_a_label_that_picks_one_index_is_taken():
    model = tcomp.CPModel(*PAIR, labels={"user": ["a", "b", "a"], "film": None, "day": np.float32([0.1, 0.2])})
    assert model.predict({"user": "b", "film": 4, "day": 0.2}) == pytest.approx(DENSE[1, 4, 1])
    for change, message in [({"user": "a"}, "more than once"), ({"film": -1}, "outside"), ({"film": "Up"}, "indices")]:
        with pytest.raises(tcomp.TcompError, match=message):
            model.predict({"user": "b", "film": 4, "day": 0.2} | change)


def test_looking_up_leaves_nothing_in_a_pickle():
    before = pickle.dumps(model := tcomp.CPModel(*PAIR, labels=LABELS))
    model.predict(CELL)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("k", [1, 3, 9])
def test_recommendations_are_the_highest_values(k):
    for given, values in [({"user": 3, "day": DAYS[0]}, DENSE[1, :, 0]), ({"user": 3}, DENSE[1].mean(axis=1))]:
        labels, scores = MODEL.recommend(given, "film", k)
        assert labels.tolist() == [FILMS[index] for index in np.argsort(-values)[:k]]
        np.testing.assert_allclose(scores, np.sort(values)[::-1][:k])


def test_what_is_stored_is_left_out():
    seen = tcomp.SparseTensor([[1, 1, 0], [0, 3, 2], [0, 1, 0]], [0.0, 4, 5], MODEL.shape, labels=LABELS)
    gaps = np.where(seen.with_values([1, 1, 1]).todense(), 1, np.nan)
    for exclude in (seen, seen.to_scipy(), gaps, np.nan_to_num(gaps), ["Heat", "Alien"], {"Heat", "Alien"}):
        assert sorted(MODEL.recommend({"user": 3}, "film", exclude=exclude).labels) == ["Aliens", "Brazil", "Up"]
    assert sorted(MODEL.recommend({"film": "Brazil"}, "user", exclude=seen).labels) == [3, 2**60 + 1]
    assert "Heat" in MODEL.recommend({"user": 3, "day": DAYS[0]}, "film", exclude=seen).labels
    assert not len(MODEL.recommend({"user": 3}, "film", exclude=FILMS).labels)
    with pytest.raises(OperandError, match="labels in mode 'film'"):
        MODEL.recommend({"user": 3}, "film", exclude=seen[:, ::-1])


def test_ties_go_to_the_lower_index_in_a_model_too_large_to_form():
    model = tcomp.CPModel(np.ones(1), [np.ones((10**5, 1))] * 3)
    assert model.recommend({0: 5, 2: 7}, 1, 3, exclude=[1]).labels.tolist() == [0, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"given": 17}, OperandTypeError, "dict"),
        ({"given": {"film": "Up"}}, OptionError, "the one to rank"),
        ({"given": {"user": [3, 17]}}, ShapeError, "one label"),
        ({"k": 0}, OptionError, "k must be"),
        ({"exclude": DENSE[1:]}, ShapeError, "exclude has shape"),
    ],
)
def test_a_wrong_request_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        MODEL.recommend(**{"given": {"user": 3}, "mode": "film"} | arguments)


def test_frames_are_indexed_by_label():
    pytest.importorskip("pandas")
    frames = MODEL.to_frames()
    assert list(frames) == [frame.index.name for frame in frames.values()] == list(LABELS)
    assert frames["film"].loc["Heat", "component2"] == MODEL.factors[1][3, 1]
    assert frames["day"].loc["2024-01-09"].tolist() == MODEL.factors[2][1].tolist()
    assert not np.shares_memory(frames["user"].to_numpy(), MODEL.factors[0])
    assert PLAIN.to_frames()[1].index.tolist() == [0, 1, 2, 3, 4]
