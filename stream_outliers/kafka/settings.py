"""The `[kafka]` table of the settings."""

from typing import Annotated, Literal

import msgspec

Seconds = Annotated[float, msgspec.Meta(gt=0, le=3600)]
Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,249}\Z")]


class KafkaSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    brokers: str = "127.0.0.1:9092"
    topic: Name = "vectors"
    group: Name | None = None
    alerts_topic: Name | None = None
    dead_letter_topic: Name | None = None
    state_topic: Name | None = None
    start: Literal["earliest", "latest"] = "earliest"
    rekey: bool = False
    rekey_topic: Name | None = None

    driver: Literal["auto", "kafka-python", "confluent-kafka"] = "auto"
    checkpoint_seconds: Seconds = 5.0
    session_seconds: Seconds = 10.0
    timeout_seconds: Seconds = 10.0

    # A password, the registry's login or a client setting may be "${env:NAME}" or "${file:PATH}".
    tls: bool | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: str | None = None
    sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = None
    password: str | None = None
    schema_registry: str | None = None
    schema_registry_login: str | None = None
    schema_registry_ca_file: str | None = None
    client: dict[str, str | int | float | bool] = {}

    def __repr__(self) -> str:
        return f"KafkaSettings(brokers={self.brokers!r}, topic={self.topic!r}, ...)"  # the rest may be secret

    @property
    def group_id(self) -> str:
        return self.group or f"stream-outliers.{self.topic}"

    @property
    def alerts(self) -> str:
        return self.alerts_topic or f"{self.topic}.alerts"

    @property
    def dead_letters(self) -> str:
        return self.dead_letter_topic or f"{self.topic}.dead-letters"

    @property
    def state(self) -> str:
        return self.state_topic or f"{self.group_id}.state"

    @property
    def log(self) -> str:
        """The topic whose partitions the models read."""
        return (self.rekey_topic or f"{self.group_id}.rekeyed") if self.rekey else self.topic

    @property
    def uses_tls(self) -> bool:
        """On as soon as there is a certificate or a login, so that a password is never sent in the clear unasked."""
        return bool(self.ca_file or self.cert_file or self.sasl) if self.tls is None else self.tls
