import copy
import doctest
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from river import anomaly, checks, datasets, preprocessing

import stream_outliers.detector.detector
import stream_outliers.river
from stream_outliers import Detector
from stream_outliers.errors import UserError
from stream_outliers.river import SubspaceDetector
from tests.detector.streams import Stream

NAMES = [f"f{at}" for at in range(10)]


def dicts(rows):
    return [dict(zip(NAMES, row, strict=True)) for row in rows.tolist()]


def test_it_passes_rivers_checks(monkeypatch):
    class LocalStream(datasets.CreditCard):
        def __iter__(self):
            rows = Stream(width=10).rows(1000)
            rows[5::50, 0] += 30
            return ((x, int(index % 50 == 5)) for index, x in enumerate(dicts(rows)))

    monkeypatch.setattr(datasets, "CreditCard", LocalStream)
    checks.check_estimator(SubspaceDetector())


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize("freedom", [None, 2])
@pytest.mark.parametrize("every", [1, 7])
def test_it_scores_as_the_detector_does_in_any_key_order(memory, freedom, every):
    stream = Stream(width=10, memory=memory, freedom=freedom)
    rows = stream.rows(1500) + np.outer(np.sin(np.arange(1500) * np.pi / 25) * 5 * memory, stream.basis[0])
    expected, model, scores = Detector().process(rows).score, SubspaceDetector(), []
    for index, x in enumerate(dicts(rows)):
        x = dict(reversed(x.items())) if index % 2 else x
        if index % every == 0:
            model.score_one({"f0": 1e6, "never learned": 1})
            scores.append(model.score_one(x))
        model.learn_one(x)
    np.testing.assert_allclose(scores, np.nan_to_num(expected[::every]), rtol=1e-4)


def test_many_is_the_same_as_one_by_one_and_scoring_changes_nothing():
    frame = pd.DataFrame(Stream(width=10).rows(1000), columns=NAMES)
    many, single = SubspaceDetector(), SubspaceDetector()
    many.learn_many(frame[NAMES[::-1]])
    for x in frame.to_dict("records"):
        single.learn_one(x)
    before = pickle.dumps(many)
    scores = many.score_many(frame[-5:])
    assert pickle.dumps(many) == before
    assert scores.index.equals(frame.index[-5:])
    np.testing.assert_allclose(
        scores, [copy.deepcopy(single).score_one(x) for x in frame[-5:].to_dict("records")], rtol=1e-4
    )


def test_it_works_in_a_pipeline_with_a_filter():
    model = preprocessing.StandardScaler() | anomaly.QuantileFilter(SubspaceDetector(), q=0.995)
    rows = Stream(width=10).rows(1500)
    for x in dicts(rows):
        model.learn_one(x)
    normal, odd = dicts(rows[-2:] + [[0], [1]] * np.eye(10)[0] * 10)
    assert [model["QuantileFilter"].classify(model.score_one(x)) for x in (normal, odd)] == [False, True]


def test_none_is_missing_and_text_is_refused():
    model, stream = SubspaceDetector(), dicts(Stream(width=10).rows(500))
    for x in [{}, *stream]:
        model.learn_one(x)
    assert (
        model.score_one(stream[0] | {"f1": None})
        == model.score_one({k: v for k, v in stream[0].items() if k != "f1"})
        > 0
    )
    assert model.score_one({}) == 0
    with pytest.raises(UserError, match="numbers"):
        model.learn_one({"f0": "high"})


@pytest.mark.parametrize("module", [stream_outliers.river, stream_outliers.detector.detector])
def test_the_examples_in_docstrings_run(module):
    results = doctest.testmod(module)
    assert results.attempted
    assert not results.failed


def test_the_examples_in_the_manual_run():
    manual = (Path(__file__).parents[2] / "docs" / "detector.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        exec(example, {})
