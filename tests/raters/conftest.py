from tests.kafka.fixtures import broker, kafka, probe  # noqa: F401
