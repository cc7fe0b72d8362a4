import json
import subprocess
import sys

SCRIPT = """
import logging, sys
from stream_outliers.cli.logs import start_logging
start_logging("info", as_json=sys.argv[1] == "json")
logging.getLogger("stream_outliers.x").warning("key %s", "a\\n\\x1b[2J", extra={"fields": {"rows": 3}})
logging.getLogger("kafka").error("a library's chatter")
1 / 0
"""


def logged(form):
    done = subprocess.run([sys.executable, "-c", SCRIPT, form], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr.splitlines()


def test_every_json_line_is_one_object_even_for_a_crash():
    warning, crash = map(json.loads, logged("json"))
    assert (warning["level"], warning["message"], warning["rows"]) == ("warning", "key a\n\x1b[2J", 3)
    assert crash["level"] == "critical" and "ZeroDivisionError" in crash["traceback"]


def test_users_text_cannot_drive_a_terminal():
    lines = logged("text")
    assert lines[0] == r"warning: key a\n\x1b[2J" and lines[-1].startswith("ZeroDivisionError")
