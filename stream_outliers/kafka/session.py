"""What the tasks of one worker share for as long as its connection holds."""

from concurrent.futures import Executor
from dataclasses import dataclass

from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.intake import Intake
from stream_outliers.kafka.journal import Journal
from stream_outliers.kafka.membership import Membership
from stream_outliers.kafka.observer import Observer
from stream_outliers.kafka.outbox import Outbox
from stream_outliers.kafka.refits import Refits
from stream_outliers.pipeline.settings import PipelineSettings


@dataclass(frozen=True)
class Session:
    settings: PipelineSettings
    observer: Observer
    cluster: Cluster
    journal: Journal
    membership: Membership
    intake: Intake
    outbox: Outbox
    refits: Refits
    checkpoints: Executor
