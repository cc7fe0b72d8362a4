import numpy as np
import pytest

from stream_outliers import Detector
from tests.detector.streams import Stream


@pytest.fixture
def stream():
    return Stream(seed=25, width=12, rank=2)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("rows", [50, 150, 3000])
def test_accept_takes_a_step_as_normal(stream, rows, frozen):
    step, detector = stream.far() * stream.direction(), Detector(rebaseline_after="auto" if frozen else "never")
    detector.process(stream.rows(3000))
    if frozen:
        detector.freeze()
    assert detector.process(stream.rows(rows) + step).outlier.all()
    detector.accept()
    assert detector.process(stream.rows(300) + step).outlier.mean() < 0.05


def test_rollback_undoes_a_rebaseline_for_good(stream):
    step, detector = stream.far() * stream.direction(), Detector()
    detector.process(stream.rows(1000))
    assert not np.any(detector.process(stream.rows(1000) + step).outlier[-100:])
    detector.rollback()
    assert detector.process(stream.rows(50) + step).outlier.all()
    detector.thaw()
    assert detector.process(stream.rows(1000)).outlier.mean() < 0.02
    assert detector.process(stream.rows(50) + step).outlier.all()
