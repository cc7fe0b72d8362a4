"""The pipeline on Prometheus's query API, with its state in a local file and no Kafka."""
