"""The two Kafka clients, each behind the interface in `base`."""

from importlib.util import find_spec

from stream_outliers.errors import UserError
from stream_outliers.kafka.drivers.base import Driver
from stream_outliers.kafka.settings import KafkaSettings


def choose_driver(settings: KafkaSettings) -> Driver:
    fast = find_spec("confluent_kafka") is not None
    if settings.driver == "confluent-kafka" and not fast:
        raise UserError("kafka.driver is confluent-kafka, which is not installed: install the extra `fast`")
    if fast and settings.driver != "kafka-python":
        from stream_outliers.kafka.drivers.confluent import ConfluentDriver

        return ConfluentDriver(settings)
    from stream_outliers.kafka.drivers.kafka_python import KafkaPythonDriver

    return KafkaPythonDriver(settings)
