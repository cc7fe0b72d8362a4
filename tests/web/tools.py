"""What the tests of the pages and the alerts share."""

import shutil
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_outliers.web.server import serve

ROOT = Path(__file__).parents[2]
# For a command that talks to Kafka, so that no stall passes for an eviction, which would repeat events.
PATIENT = {"STREAM_OUTLIERS_KAFKA_SESSION_SECONDS": "45", "STREAM_OUTLIERS_KAFKA_TIMEOUT_SECONDS": "60"}


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"{names[0]} is not on the PATH")


def get(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return None, str(error)


def scrape(monitor):
    with serve(monitor, "127.0.0.1:0") as url:
        return get(f"{url}/metrics")[1]


def samples(text, name):
    families = text_string_to_metric_families(text)
    return [each for family in families for each in family.samples if each.name == f"stream_outliers_{name}"]
