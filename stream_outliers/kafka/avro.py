"""Avro with a schema registry, turned into the JSON that the pipeline reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import msgspec
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError

from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages, Reject
from stream_outliers.kafka.drivers.access import reveal
from stream_outliers.kafka.drivers.base import BrokerError
from stream_outliers.kafka.settings import KafkaSettings

_ENCODER = msgspec.json.Encoder(decimal_format="number")
_NO_SUCH_SCHEMA = 40403
_ID_BYTES = {b"\0": 5, b"\1": 17}  # a marker, then a number or a GUID


class _NoSuchSchemaError(Exception):
    pass


@contextmanager
def _asking() -> Iterator[None]:
    """Only the registry's own word that there is no such schema refuses a message. An outage does not."""
    try:
        yield
    except SchemaRegistryError as error:
        if error.error_code == _NO_SUCH_SCHEMA:
            raise _NoSuchSchemaError from None
        status = error.http_status_code
        raise (BrokerError if status >= 500 or status == 429 else UserError)(
            f"the schema registry answered HTTP {status}; check kafka.schema_registry and its login"
        ) from None
    except Exception as error:
        raise BrokerError(f"the schema registry does not answer: {type(error).__name__}: {error}") from None


class _Registry(SchemaRegistryClient):
    """Tells the registry's failures apart from those of a message, which the deserializer raises alike."""

    get_schema = _asking()(SchemaRegistryClient.get_schema)
    get_schema_by_guid = _asking()(SchemaRegistryClient.get_schema_by_guid)
    get_version = _asking()(SchemaRegistryClient.get_version)


class AvroReader:
    def __init__(self, settings: KafkaSettings) -> None:
        url = settings.schema_registry or ""
        if "@" in url or not url.startswith(("http://", "https://")):
            raise UserError("kafka.schema_registry must be an http(s) address; a login goes in schema_registry_login")
        options: dict[str, Any] = {"url": url, "timeout": settings.timeout_seconds, "max.retries": 0}
        if login := reveal("schema_registry_login", settings.schema_registry_login):
            options["basic.auth.user.info"] = login
        if settings.schema_registry_ca_file:
            options["ssl.ca.location"] = settings.schema_registry_ca_file
        try:
            self._registry = _Registry(options)
        except (ValueError, OSError) as error:
            raise UserError(f"cannot use the schema registry's settings: {error}") from None
        self._deserialize = AvroDeserializer(self._registry)

    def to_json(self, messages: Messages) -> Messages:
        values, refused = list(messages.values), {}
        unknown: set[bytes] = set()  # so that the registry is asked once a batch for each
        for index, (offset, value) in enumerate(zip(messages.offsets.tolist(), messages.values, strict=True)):
            if value is None:
                continue
            schema_id = value[: _ID_BYTES.get(value[:1], 0)]
            try:
                if schema_id not in unknown:
                    values[index] = _ENCODER.encode(self._deserialize(value))
                    continue
            except _NoSuchSchemaError:
                unknown.add(schema_id)
            except UserError:
                raise
            except Exception as error:  # broken bytes make the library raise errors of every kind
                refused[offset] = Reject(offset, "malformed", f"not Avro behind a schema id ({type(error).__name__})")
                continue
            refused[offset] = Reject(offset, "unknown_schema", f"the registry has no schema 0x{schema_id[1:].hex()}")
        return replace(messages, values=values, refused=refused)
