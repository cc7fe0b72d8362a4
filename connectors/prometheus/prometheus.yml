# Add to Prometheus's own configuration. Start the adapter with
#   KAFKA_BROKER_LIST=kafka:9092 KAFKA_TOPIC=metrics SERIALIZATION_FORMAT=json
remote_write:
  - url: http://prometheus-kafka-adapter:8080/receive
    # Send only what is to be watched.
    write_relabel_configs:
      - source_labels: [job]
        regex: api|node
        action: keep
