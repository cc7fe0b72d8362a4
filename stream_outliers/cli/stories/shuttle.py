"""Real, labelled sensor readings that river ships."""

from itertools import cycle

from stream_outliers.cli.stories.story import Step, Story
from stream_outliers.formats.files import FileReader
from stream_outliers.formats.sending import encode_vectors
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.source import open_source

# At the default, the threshold lies beyond nearly all the anomalies: the rarest normal rows are further out than they.
_RATE = 0.07


def story() -> Story:
    from river.datasets import Shuttle

    with open_source(Shuttle().path) as source:
        source.name = "Shuttle"
        reader = FileReader(InputSettings(), Limits(), label="anomaly")
        runs = [run for produced in reader.read(source) for run in produced.runs]
    steps = [Step([value]) for run in runs for value in encode_vectors(run, InputSettings())]
    return Story(
        f"Real data: the Statlog (Shuttle) sensor readings. {_RATE:.0%} are labelled anomalous, so false_alarm_rate is "
        f"set to {_RATE} in place of the default 0.001. The model sees no label.",
        lambda _: cycle(steps),
        rate=100,
        past=0,
        settings={"detector.false_alarm_rate": _RATE},
        truth=[label > 0 for run in runs if run.labels is not None for label in run.labels.tolist()],
    )
