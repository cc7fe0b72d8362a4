"""Ratings as messages, and what a pipeline makes of them."""

import msgspec
import numpy as np

from stream_outliers.raters import synthetic
from tests.pipeline.logs import run, settings

TARGET = synthetic.TARGET


def rows(users=250, ring=0, **options):
    return synthetic.feed(users, 600, ring, **options).to_pylist()


def encoded(ratings):
    return list(map(msgspec.json.encode, ratings))


def config(**tables):
    return settings(input={"format": "ratings"}, **tables)


def scanned(ratings, /, every_row=False, **tables):
    result = run(config(**tables), encoded(ratings), every_row=every_row, finite=True)
    return result.add(result.pipeline.finish())


def standing(result):
    return [event["details"] for event in result.events("episode") if event.get("reason") == "end_of_input"]


def flagged(result):
    return {event["key"] for event in result.events("vector") if event["outlier"]}


def members(count):
    return {f"ring-{number}" for number in range(count)}


def mean_rating(ratings, item, leave_out=()):
    latest = {row["user"]: row["rating"] for row in ratings if row["item"] == item and row["user"] not in leave_out}
    return np.mean(list(latest.values()))
