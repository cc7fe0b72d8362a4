"""The package as users get it: installed with its declared dependencies alone, and run outside the checkout."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from benchmarks.rig import Stream

CHECKOUT = Path(__file__).parents[1]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done


def assert_it_works(folder):
    program = folder / "venv/bin/stream-outliers"
    events = map(json.loads, run(program, "scan", "rows.csv", cwd=folder).stdout.splitlines())
    assert [event["features"][0]["feature"] for event in events if event.get("row") == 900 and "score" in event] == [
        "c"
    ]
    demo = run(program, "demo", "--rows", "2000", "--rate", "100000", "--listen", "127.0.0.1:0", cwd=folder)
    assert "2,000 rows" in demo.stderr and '"vector"' in demo.stdout


def test_an_install_from_git_and_a_built_wheel_run_scan_and_demo(tmp_path):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    rows = Stream(features=6, spikes=0).rows(1000)
    rows[900, 2] += 20
    np.savetxt(tmp_path / "rows.csv", rows, delimiter=",", header="a,b,c,d,e,f", comments="")
    venv.create(tmp_path / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python", "--quiet", "--disable-pip-version-check"]

    run(*pip, "install", "--no-compile", f"git+{CHECKOUT.as_uri()}", cwd=tmp_path)
    assert_it_works(tmp_path)

    # By way of the source archive, as a release would be.
    run(sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT, cwd=tmp_path)
    run(*pip, "install", "--force-reinstall", "--no-deps", *tmp_path.glob("dist/*.whl"), cwd=tmp_path)
    assert_it_works(tmp_path)
    (record,) = tmp_path.glob("venv/lib/*/site-packages/stream_outliers-*.dist-info/RECORD")
    installed = {line.split("/")[0] for line in record.read_text().splitlines()}
    assert installed == {"..", "stream_outliers", record.parent.name}
