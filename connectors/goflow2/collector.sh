#!/bin/sh
# NetFlow and IPFIX on port 2055, sFlow on 6343. -format=json works as well, in ten times the bytes.
exec goflow2 -transport=kafka -transport.kafka.brokers="${1:-127.0.0.1:9092}" -transport.kafka.topic=flow-messages -format=bin
