"""Changes to the topics under a group: more partitions, or a topic made anew."""

import logging

from stream_outliers.errors import UserError
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers.base import TopicInfo
from stream_outliers.kafka.entries import Layout
from stream_outliers.kafka.journal import Journal
from stream_outliers.kafka.session import Session
from stream_outliers.kafka.settings import KafkaSettings

logger = logging.getLogger(__name__)

MOVE_ON = "run with a new --group, and carry models over with `model export` and `model import`"


def watch_topics(session: Session) -> None:
    kafka = session.cluster.settings
    refuse_foreign_copies(session.cluster, session.journal)
    for topic in sorted({kafka.topic, kafka.log}):
        info = session.cluster.existing(topic)
        if added := added_partitions(kafka, session.journal, topic, info):
            logger.warning("%s", explain_growth(kafka, topic, added, grouped=session.settings.grouped))
            session.observer.count("added_partitions", added)
        if added or not session.journal.layouts[topic]:
            session.journal.append(Layout(topic, info.identity, info.partitions, kafka.rekey))


def refuse_foreign_copies(cluster: Cluster, journal: Journal | None) -> None:
    """Beside the copies of another input, those of this one would pass for repeats."""
    topic = cluster.settings.log
    if not cluster.settings.rekey or (journal and journal.layouts[topic]):
        return
    partitions = cluster.partitions(topic)
    if partitions and any(cluster.offsets(partitions, "end").values()):
        if journal:
            journal.catch_up()  # a worker of this group notes the topic before it copies
        if not (journal and journal.layouts[topic]):
            raise UserError(f"re-key topic {topic} holds another group's records: set kafka.rekey_topic to a new name")


def added_partitions(kafka: KafkaSettings, journal: Journal, topic: str, info: TopicInfo) -> int:
    """Since the group last looked. Refuses a change after which the saved positions would mean something else."""
    rekeyed = {name for name, layouts in journal.layouts.items() if layouts and layouts[-1].rekey}
    if kafka.rekey and (others := rekeyed - {kafka.topic, kafka.log}):
        raise UserError(f"group {kafka.group_id} began with other topics ({', '.join(sorted(others))}): {MOVE_ON}")
    if not journal.layouts[topic]:
        return 0
    last = journal.layouts[topic][-1]
    if last.identity and info.identity and last.identity != info.identity:
        raise UserError(f"topic {topic} was deleted and made anew, so this group's positions are void: {MOVE_ON}")
    if last.rekey != kafka.rekey:
        raise UserError(f"group {kafka.group_id} began with kafka.rekey = {str(last.rekey).lower()}: {MOVE_ON}")
    return max(0, info.partitions - last.partitions)


def explain_growth(kafka: KafkaSettings, topic: str, added: int, *, grouped: bool) -> str:
    if kafka.rekey:
        effect = "keys stay with their models" + ("" if topic == kafka.topic else ", so the new ones stay empty")
    elif grouped:
        effect = (
            "producers now send some keys to other partitions, where they warm up as new models; carry one over"
            " with `model export` and `model import`. With kafka.rekey, keys never move"
        )
    else:
        effect = "each new one warms up a model of its own, and the old models may see another mix of records"
    return f"topic {topic} gained {added} partition{'s' * (added > 1)}: {effect}"
