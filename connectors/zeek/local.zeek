# Needs the zeek-kafka package: zkg install seisollc/zeek-kafka
@load packages/zeek-kafka
redef Kafka::logs_to_send = set(Conn::LOG);
redef Kafka::topic_name = "zeek";
redef Kafka::kafka_conf = table(["metadata.broker.list"] = "127.0.0.1:9092");
