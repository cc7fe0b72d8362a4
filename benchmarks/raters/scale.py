"""Speed, memory and a restart on a synthetic feed of JSON messages, with one injected ring of 200."""

import argparse
import resource
import time

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from stream_outliers.cli.settings import load_config
from stream_outliers.formats.events import EpisodeEvent, VectorEvent
from stream_outliers.formats.messages import Messages
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.raters import synthetic

POLL, RING, COHORTS = 5000, 200, 100


def batches(users, items, ratings):
    """Users come in cohorts, whose ratings are shuffled together. The ring is in the cohort after the restart."""
    rng, size = np.random.default_rng(0), users // COHORTS
    for cohort in range(COHORTS):
        weights = rng.lognormal(0, 1.2, size)
        lengths = 1 + rng.multinomial(ratings // COHORTS - size, weights / weights.sum())
        user, item, rating = synthetic.genuine(lengths, items, rng)
        user += cohort * size
        if cohort == COHORTS - 3:
            members = np.repeat(np.arange(RING), 30)
            aimed = np.arange(len(members)) % 30 == 0
            user = np.concatenate([user, -1 - members])
            item = np.concatenate([item, np.where(aimed, items // 2, rng.integers(items, size=len(members)))])
            rating = np.concatenate([rating, np.where(aimed, 5, rng.integers(2, 6, len(members)))])
        order = rng.permutation(len(user))
        texts = [pa.array(column[order].astype(np.int64)).cast(pa.string()) for column in (user, item, rating)]
        parts = (
            '{"user":"u',
            texts[0],
            '","item":"i',
            texts[1],
            '","rating":',
            texts[2],
            f',"time":{17 * 10**8 + cohort}}}',
        )
        lines = pc.binary_join_element_wise(*parts, "").cast(pa.binary())
        yield from (lines[start : start + POLL].to_pylist() for start in range(0, len(lines), POLL))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("users", 1_000_000), ("items", 100_000), ("ratings", 20_000_000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    pipeline, decode = Pipeline(load_config(connector="ratings").pipeline, "ratings"), msgspec.json.Decoder().decode
    costs, bare, flagged, rings, restarted = [], 0.0, set(), [], False
    for values in batches(options.users, options.items, options.ratings):
        offsets = pipeline.position + np.arange(len(values))
        started = time.process_time()
        list(map(decode, values))
        decoded = time.process_time()
        events = pipeline.feed(Messages("ratings", 0, offsets, offsets * 0 - 1, [], values)).events
        costs.append(time.process_time() - decoded)
        bare += decoded - started
        flagged |= {event.key for event in events if isinstance(event, VectorEvent)}
        rings += [event for event in events if isinstance(event, EpisodeEvent) and event.state == "open"]
        if not restarted and pipeline.position >= 0.96 * options.ratings:
            started, restarted = time.process_time(), True
            parts = pipeline.snapshot(everything=True).parts
            saved, size = time.process_time(), sum(map(len, parts.values()))
            del pipeline
            pipeline = Pipeline.restore(parts)
            del parts
            print(f"snapshot: {size / 1e6:.0f} MB, saved in {saved - started:.1f} CPU-s,", end=" ")
            print(f"restored in {time.process_time() - saved:.1f}")
    count, injected = pipeline.position, sum(user.startswith("u-") for user in flagged)
    print(f"{count:,} ratings at {count / sum(costs):,.0f} a CPU-second; bare JSON decoding {count / bare:,.0f}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB", end="; ")
    print(f"longest poll {max(costs):.1f} CPU-s")
    print(f"flagged {injected} of {RING} injected and {(len(flagged) - injected) / options.users:.3%} of genuine users")
    print("rings:", [(ring.count, ring.features[0].feature) for ring in rings])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
