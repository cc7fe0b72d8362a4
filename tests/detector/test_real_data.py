import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from stream_outliers import Detector


def test_a_server_machines_incidents_are_found(data_dir):
    frame = pd.read_csv(data_dir / "metrics" / "smd-2-7.csv.gz")
    truth, detector = frame.pop("label")[23_696:], Detector()
    score = detector.process(frame).score[23_696:]
    assert roc_auc_score(truth, np.nan_to_num(score)) >= 0.88
    assert detector.status().period == 1440


def test_units_change_no_score_where_a_resting_feature_has_a_season(data_dir):
    rows = pd.read_csv(data_dir / "metrics" / "asd-1.csv.gz").drop(columns="label").to_numpy()[:3000]
    units = 10 ** np.random.default_rng(0).uniform(-3, 3, rows.shape[1])
    np.testing.assert_allclose(Detector().process(rows * units).score, Detector().process(rows).score, rtol=1e-3)
