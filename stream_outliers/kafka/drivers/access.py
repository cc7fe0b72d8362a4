"""What both drivers need to get in: addresses, secrets and certificates, and plain words for a refusal."""

import os
import re
import ssl
from pathlib import Path

from stream_outliers.errors import UserError
from stream_outliers.kafka.drivers.base import BrokerError
from stream_outliers.kafka.settings import KafkaSettings

_REFERENCE = re.compile(r"\$\{(env|file):(.+)\}")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?")
_SECRET_KEY = re.compile(r"password|secret|token|key\.pem|jaas|oauthbearer\.config|proxy")
# The guarantees rest on these.
_RESERVED = frozenset(
    "acks request.required.acks enable.idempotence retries message.send.max.retries transactional.id"  # noqa: SIM905
    " delivery.timeout.ms message.timeout.ms enable.auto.commit auto.offset.reset isolation.level group.id"
    " group.protocol partition.assignment.strategy allow.auto.create.topics bootstrap.servers".split()
)


def reveal(name: str, value: str | None, table: str = "kafka") -> str | None:
    """The text of a setting that may be `${env:NAME}` or `${file:PATH}`."""
    if value is None or not (reference := _REFERENCE.fullmatch(value)):
        return value
    source, place = reference.groups()
    if source == "env":
        if place not in os.environ:
            raise UserError(f"{table}.{name} names the variable {place}, which is not set")
        return os.environ[place]
    try:
        return Path(place).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise UserError(f"{table}.{name} names the file {place}, which cannot be read: {why}") from None


class Access:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.brokers = [address.strip() for address in settings.brokers.split(",")]
        for address in self.brokers:
            if not (match := _ADDRESS.fullmatch(address)) or int(match["port"] or 0) > 65535:
                raise UserError("kafka.brokers must be HOST:PORT, or several with commas between, and no scheme")
        self.password = reveal("password", settings.password)
        self.key_password = reveal("key_password", settings.key_password)
        if settings.sasl and not (settings.username and self.password):
            raise UserError("kafka.sasl needs kafka.username and kafka.password")
        if settings.username and not settings.sasl:
            raise UserError("kafka.username needs kafka.sasl: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
        self.protocol = ("SASL_" if settings.sasl else "") + ("SSL" if settings.uses_tls else "PLAINTEXT")
        self.tls = self._tls_context() if settings.uses_tls else None

        self.client: dict[str, str | int | float | bool] = {}
        secrets = [self.password, self.key_password]
        for given, value in settings.client.items():
            key = given.replace("_", ".")
            if key in _RESERVED:
                raise UserError(f"kafka.client may not set {given}: the worker depends on its own value")
            self.client[key] = (reveal(f"client.{given}", value) or "") if isinstance(value, str) else value
            if self.client[key] != value or _SECRET_KEY.search(key):
                secrets.append(str(self.client[key]))
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def _tls_context(self) -> ssl.SSLContext:
        settings = self.settings
        try:
            context = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise UserError(f"kafka.ca_file {settings.ca_file} is not a readable PEM file: {error.strerror}") from None
        if settings.cert_file:
            try:
                # With no password at all, OpenSSL would ask the terminal for one.
                context.load_cert_chain(settings.cert_file, settings.key_file, self.key_password or "")
            except OSError as error:
                raise UserError(
                    f"cannot load kafka.cert_file with kafka.key_file and kafka.key_password: {error.strerror}"
                ) from None
        return context

    def redact(self, text: object) -> str:
        line = str(text)
        for secret in self._secrets:
            line = line.replace(secret, "***")
        return " ".join(line.split())

    def explain(self, cause: object, doing: str) -> UserError:
        """An error for what a client reported. Only a `BrokerError` is worth another try."""
        text = self.redact(cause)
        words = re.sub(r"[^a-z]", "", str(cause).lower())
        where = f"Kafka at {self.settings.brokers}"
        if "authorizationfailed" in words:
            return UserError(f"{where} refused to {doing}")
        doing = doing.partition(";")[0]
        if "certificateverifyfailed" in words:
            return UserError(f"the certificate of {where} is not trusted; check kafka.ca_file and the host: {text}")
        if "authenticationfailed" in words or "saslmechanism" in words:
            return UserError(f"{where} refused the login; check kafka.sasl, username and password: {text}")
        if "toolarge" in words or "invalidrecord" in words or "policyviolation" in words:
            return UserError(f"{where} refused to {doing}: {text}")
        return BrokerError(f"{where} failed to {doing}: {text}")
