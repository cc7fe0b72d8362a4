"""What `check` finds out about a cluster. It writes nothing there."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages
from stream_outliers.kafka import layout, topics
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.control import GroupControl
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.intake import Intake
from stream_outliers.kafka.journal import Journal
from stream_outliers.kafka.settings import KafkaSettings
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.routing import Router
from stream_outliers.pipeline.settings import PipelineSettings

SAMPLE_MESSAGES = 200  # from the end of each partition
SAMPLE_PARTITIONS = 64


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "fail"]
    message: str


def examine(kafka: KafkaSettings, settings: PipelineSettings) -> Iterator[Finding]:
    yield from _attempt(partial(_everything, kafka, settings))


def _attempt(step: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from step()
    except UserError as error:
        yield Finding("fail", str(error))


def _everything(kafka: KafkaSettings, settings: PipelineSettings) -> Iterator[Finding]:
    with Cluster(kafka) as cluster:
        security = ("TLS" if kafka.uses_tls else "no TLS") + (f", SASL {kafka.sasl}" if kafka.sasl else "")
        yield Finding("ok", f"Kafka at {kafka.brokers} answers ({cluster.driver.name}, {security})")
        needs = topics.needs(cluster, grouped=settings.grouped)
        findings = [finding for need in needs for finding in _attempt(partial(_topic, cluster, need))]
        yield from findings
        fit = all(finding.verdict == "ok" for finding in findings)
        for step in (_group, _state, _records) if fit else (_group, _records):
            yield from _attempt(partial(step, cluster, settings))


def _topic(cluster: Cluster, need: topics.Need) -> Iterator[Finding]:
    info = topics.provide(cluster, need, dry_run=True)
    state = f"exists, with {_some(info.partitions, 'partition')}" if info else "will be created"
    yield Finding("ok", f"topic {need.topic} ({need.role}) {state}")


def _group(cluster: Cluster, _: PipelineSettings) -> Iterator[Finding]:
    group = cluster.settings.group_id
    rights = cluster.patiently(lambda: cluster.admin.group_rights(group))
    if rights is None:
        yield Finding("note", f"the broker reports rights on group {group} only once it exists")
    elif "READ" in rights:
        yield Finding("ok", f"group {group} may be joined")
    else:
        yield Finding("fail", f"this login lacks the right Read on group {group}")


def _state(cluster: Cluster, settings: PipelineSettings) -> Iterator[Finding]:
    kafka = cluster.settings
    journal = Journal(cluster) if cluster.describe(kafka.state) else None
    layout.refuse_foreign_copies(cluster, journal)
    if journal is None:
        return
    for topic in sorted({kafka.topic, kafka.log}):
        if (info := cluster.describe(topic)) and (added := layout.added_partitions(kafka, journal, topic, info)):
            yield Finding("note", layout.explain_growth(kafka, topic, added, grouped=settings.grouped))
    control, models, changed = GroupControl(cluster, settings), 0, False
    for pipeline in filter(None, map(control.pipeline, control.partitions())):
        models += len(pipeline.keys())
        changed |= pipeline.reconfigure(settings) is not None
    yield Finding("ok", f"saved state: {_some(models, 'model')}" + ", kept under the changed settings" * changed)


def _sample(cluster: Cluster, partition: Partition) -> list[Messages]:
    end = cluster.offset(partition, "end")
    return [messages for messages in cluster.read(partition, end - SAMPLE_MESSAGES, end) if len(messages)]


def _records(cluster: Cluster, settings: PipelineSettings) -> Iterator[Finding]:
    kafka, intake = cluster.settings, Intake(cluster.settings)
    counts: Counter[str] = Counter()
    rejects, features = [], 0
    homes: defaultdict[bytes, set[int]] = defaultdict(set)
    for partition in cluster.partitions(kafka.topic)[:SAMPLE_PARTITIONS]:
        pipeline = Pipeline(settings, *partition)
        for messages in map(intake.prepare, _sample(cluster, partition)):
            output = pipeline.feed(messages)
            counts += output.counts
            rejects += [f"{partition}/{reject.offset}: {reject.detail}" for reject in output.rejects]
            for key in Router(settings).route(messages).keys:
                homes[key or b""].add(partition.number)
        features = max([features, *(model.status.features for model in pipeline.statuses())])

    if not counts["messages"]:
        yield Finding("note", f"topic {kafka.topic} holds no message to try")
        return
    if len(rejects) + counts["tombstones"] < counts["messages"]:
        gave = f"{_some(counts['vectors'], 'vector')} of up to {_some(features, 'feature')}"
        yield Finding("ok", f"the last {_some(counts['messages'], 'message')} gave {gave}")
    if rejects:
        verdict: Literal["note", "fail"] = "fail" if 2 * len(rejects) > counts["messages"] else "note"
        yield Finding(verdict, f"{len(rejects)} of {counts['messages']} would be dead letters, such as {rejects[0]}")
    if not kafka.rekey:
        yield from _spread(homes, grouped=settings.grouped)


def _spread(homes: dict[bytes, set[int]], *, grouped: bool) -> Iterator[Finding]:
    spread = {key: len(found) for key, found in homes.items() if len(found) > 1 and bool(key) == grouped}
    if not spread:
        return
    key, width = next(iter(spread.items()))
    if grouped:
        name = key.decode(errors="replace")[:80]
        yield Finding(
            "fail", f"key {name!r} is spread over {width} partitions, which splits its model: set kafka.rekey = true"
        )
    else:
        yield Finding(
            "note",
            f"{width} partitions hold records, and each gets a model of its own; for one, set kafka.rekey = true",
        )


def _some(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"
