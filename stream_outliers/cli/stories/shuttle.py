"""Real, labelled sensor readings that river ships."""

from itertools import cycle

from stream_outliers.cli.stories.story import Step, Story
from stream_outliers.formats.files import FileReader
from stream_outliers.formats.sending import encode_vectors
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.source import open_source


def story() -> Story:
    from river.datasets import Shuttle

    with open_source(Shuttle().path) as source:
        source.name = "Shuttle"
        reader = FileReader(InputSettings(), Limits(), label="anomaly")
        runs = [run for produced in reader.read(source) for run in produced.runs]
    steps = [Step([value]) for run in runs for value in encode_vectors(run, InputSettings())]
    return Story(
        "Real data: the Statlog (Shuttle) sensor readings, 7% of them labelled anomalous. The model sees no label.",
        lambda _: cycle(steps),
        rate=100,
        past=0,
        truth=[label > 0 for run in runs if run.labels is not None for label in run.labels.tolist()],
    )
