"""From records as Kafka holds them to messages as the pipeline takes them."""

import struct
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.settings import KafkaSettings

if TYPE_CHECKING:
    from stream_outliers.kafka.avro import AvroReader

# A key in the re-key topic is the source partition, the place in it, the timestamp, then the model's key.
# Under its own timestamp, the copy of an old message would fall to the re-key topic's retention before it was read.
ORIGIN = struct.Struct("<qqq")


class Intake:
    def __init__(self, settings: KafkaSettings) -> None:
        self._topic = settings.topic
        self._avro: AvroReader | None = None
        if settings.schema_registry:
            try:
                from stream_outliers.kafka import avro
            except ImportError:
                raise UserError("kafka.schema_registry needs the extra `avro`, which is not installed") from None
            self._avro = avro.AvroReader(settings)

    def prepare(self, messages: Messages) -> Messages:
        if messages.topic != self._topic:
            return _split_origins(messages)
        return self._avro.to_json(messages) if self._avro else messages


def _split_origins(messages: Messages) -> Messages:
    keys = [key or b"" for key in messages.keys]
    packed = b"".join([key[: ORIGIN.size] for key in keys])
    if len(packed) != ORIGIN.size * len(keys):
        raise UserError(f"another program has written to the re-key topic {messages.topic}: set kafka.rekey_topic")
    sources, places, timestamps = np.frombuffer(packed, "<i8").reshape(-1, 3).T
    own: list[bytes | None] = [key[ORIGIN.size :] for key in keys]
    return replace(messages, keys=own, timestamps=timestamps, sources=sources, source_positions=places)
