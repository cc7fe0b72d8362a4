from tests.kafka.fixtures import broker, kafka, probe  # noqa: F401
from tests.series.servers import prometheus  # noqa: F401
