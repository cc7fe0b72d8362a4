import gzip
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import metrics

from stream_outliers import Detector
from stream_outliers.cli.main import main
from stream_outliers.formats.sending import file_messages
from stream_outliers.pipeline.dump import DumpWriter
from tests.pipeline.logs import START, messages, objects, run, settings, vectors

PROGRAM = str(Path(sys.executable).with_name("stream-outliers"))
SPIKES = [500, *range(700, 710)]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scan(*arguments, code=0):
    result = CliRunner().invoke(main, ["scan", *arguments], catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def flagged(events):
    return [(event["row"], event["time"]) for event in events if event["type"] == "vector" and event["outlier"]]


def table(rows=900):
    frame = pd.DataFrame(vectors(rows, spikes=[row for row in SPIKES if row < rows]), columns=list("zyxwvu"))
    frame.loc[::7, "z"] = np.nan
    return frame


def test_every_kind_of_file_flags_the_same_rows():
    frame = table()
    expected = np.flatnonzero(Detector().process(frame.to_numpy()).outlier).tolist()
    assert set(SPIKES) <= set(expected)
    frame.to_csv("f.csv.gz")
    frame.to_csv("f.tsv", sep="\t", index=False)
    frame.to_json("f.jsonl", orient="records", lines=True, double_precision=15)
    frame.to_parquet("f.parquet")
    np.save("f.npy", frame.to_numpy())
    frame[:400].to_csv("first.csv")
    frame[400:].to_parquet("second.parquet")
    for files in ("f.csv.gz", "f.tsv", "f.jsonl", "f.parquet", "f.npy", "first.csv second.parquet"):
        assert [row for row, _ in flagged(scan(*files.split())[0])] == expected, files


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("group_by", [None, "host"])
def test_a_file_sent_as_messages_scores_as_it_scans(timed, group_by):
    frame = table(1200).assign(host=["a", "b"] * 600, label=0, time=1e9 + vectors(1200, seed=1)[:, 0])
    frame.loc[800, "x"] = np.inf
    if timed:
        frame.insert(0, "timestamp", pd.to_datetime(START + 60.25 * np.arange(1200), unit="s"))
    else:
        frame["time"] -= 1e9
    frame.to_csv("f.csv", index=False)
    events, _ = scan("f.csv", "--ignore", "label", "--all", *(["--group-by", group_by] if group_by else []))
    config = settings(input={"group_by": group_by})
    values = [value for batch in file_messages("f.csv", config.input, ["label"]) for value in batch]
    sent = run(config, values, [100, 777], every_row=True)
    assert sent.output.rejects == []
    ours, theirs = (
        {(e["key"], e["row"]): e for e in some if e["type"] == "vector"} for some in (events, sent.events())
    )
    assert len(ours) == len(theirs) == 1200
    for place, event in ours.items():
        assert (event["time"], event["outlier"]) == (theirs[place]["time"], theirs[place]["outlier"])
        assert (event["score"] or -1) == pytest.approx(theirs[place]["score"] or -1, rel=1e-4)


def test_grades_agree_with_scikit_learn():
    truth = np.isin(np.arange(900), [10, *SPIKES[:8], *range(300, 900, 50)])
    table().assign(truth=truth).to_csv("f.csv", index=False)
    events, errors = scan("f.csv", "--label", "truth", "--all")
    rows = pd.DataFrame([event for event in events if event["type"] == "vector"]).dropna(subset="score")
    assert not any(part["feature"] == "truth" for parts in rows.features for part in parts)
    grades, truth = json.loads(errors.splitlines()[-1]), truth[rows.row]
    assert grades["precision"] == pytest.approx(metrics.precision_score(truth, rows.outlier))
    assert grades["recall"] == pytest.approx(metrics.recall_score(truth, rows.outlier))
    assert grades["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, rows.score), abs=1e-3)
    assert grades["average_precision"] == pytest.approx(metrics.average_precision_score(truth, rows.score), abs=1e-3)
    assert "1 more had no score" in grades["message"]


def test_a_short_file_is_judged_as_one_batch_or_refused():
    np.savetxt("short.csv", vectors(120, spikes=[5]), delimiter=",")
    events, errors = scan("short.csv", "--all")
    assert (5, None) in flagged(events) and "judged as one batch" in errors
    assert [event["row"] for event in events if event["type"] == "vector" and event["score"] is not None] == [
        *range(120)
    ]
    np.savetxt("tiny.csv", vectors(3), delimiter=",")
    assert "too few rows" in scan("tiny.csv", code=1)[1]


def test_many_short_keys_make_a_short_message():
    table(100).assign(host=np.arange(100) // 2).to_csv("f.csv", index=False)
    errors = scan("f.csv", "--group-by", "host", code=1)[1]
    assert len(errors.splitlines()) < 15 and "and 40 more keys" in errors and "shared among 50 keys" in errors


def test_a_cold_model_and_a_mistyped_field_get_a_warning():
    table(30).to_json("f.jsonl", orient="records", lines=True)
    errors = scan("f.jsonl", "--ignore", "zz", "--ignore", "y", "--save-model", "model")[1]
    assert "no field 'zz' for --ignore" in errors and "'y' for" not in errors and "not finished its warm-up" in errors


def test_bad_lines_are_named_and_skipped():
    Path("f.jsonl").write_bytes(b"\n".join([*objects(vectors(300)), b"", b"oops"]))
    assert "f.jsonl, line 302 is skipped: not JSON" in scan("f.jsonl")[1]


def test_the_saved_model_goes_on_where_the_file_ended():
    X = vectors(700)
    np.save("f.npy", X[:600])
    scan("f.npy", "--save-model", "model")
    later = Detector.from_bytes(Path("model").read_bytes()).process(X[600:], names=list("012345"))
    np.testing.assert_allclose(later.score, Detector().process(X).score[600:], rtol=1e-4)


def test_a_dump_gives_the_daemons_events():
    log = messages([b"bad", *objects(vectors(900, spikes=SPIKES))], first=50, timestamps=START * 1000 + np.arange(901))
    with gzip.open("log.gz", "wb") as file:
        DumpWriter(file, "t", 0, settings()).messages(log)
    assert scan("log.gz")[0] == run(settings(), log).events()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "absent.csv: No such file or directory"),
        (".", "Is a directory"),
        ("f.csv --ignore zz", "no column 'zz' for --ignore; did you mean 'z'?"),
        ("f.csv --label y", "is unclear"),
        ("f.csv --save-model f.csv", "would overwrite"),
        ("f.csv --connector nothing", "there is no connector 'nothing'"),
        ("f.csv --false-alarm-rate 5", "bad setting detector.false_alarm_rate"),
    ],
)
def test_an_error_is_one_line(arguments, message):
    table(50).to_csv("f.csv", index=False)
    last = json.loads(scan(*arguments.split(), code=1)[1].splitlines()[-1])
    assert last["level"] == "error" and message in last["message"]


def test_a_terminal_gets_a_table_and_a_progress_bar_and_names_stay_text():
    table().rename(columns={"y": "[red]\x1b]0;y"}).to_csv("f.csv", index=False)
    ours, theirs = pty.openpty()
    with subprocess.Popen([PROGRAM, "scan", "f.csv"], stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 2**16):
                shown += chunk
    os.close(ours)
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown.decode())
    assert "\x1b" not in text and "100%" in text
    assert "EPISODE from row 700: [red]\\x1b]0;y" in text


def test_a_pipe_gets_its_verdicts_before_it_ends():
    with subprocess.Popen([PROGRAM, "scan", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(table(600).to_csv(index=False).encode())
        process.stdin.flush()
        assert any(json.loads(line).get("row") == 500 for line in process.stdout)
        process.communicate()
    assert process.returncode == 0


def test_help_loads_no_numerics():
    code = "import sys; from stream_outliers.cli.main import main; main(['--help'], standalone_mode=False); "
    shown = subprocess.check_output([sys.executable, "-c", code + "print('numpy' in sys.modules)"], text=True)
    assert "scan" in shown and shown.endswith("False\n")
