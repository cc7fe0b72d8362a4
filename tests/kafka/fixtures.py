"""The real broker, for any test folder: `from tests.kafka.fixtures import broker, kafka` in its conftest.

Mark such tests `xdist_group("kafka")`, so that one broker serves them all.
"""

import atexit
import functools
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.rig import Probe
from deploy.kafka.broker import Broker, missing_tool
from stream_outliers.kafka.settings import KafkaSettings

DRIVERS = ["kafka-python", "confluent-kafka"]
PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-of-the-key"


def make_certificates(folder):
    def openssl(name, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-out", f"{name}.pem", *key, *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for authority in ("ca", "other-ca"):
        openssl(authority, "-nodes", "-addext", "keyUsage=keyCertSign")
    openssl("broker", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    openssl("client", "-passout", f"pass:{KEY_PASSWORD}", *signed)
    (folder / "keystore.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())


@functools.cache
def shared_broker():
    """One for each process, however many folders import the fixture. Only the user `limited` is held to ACLs."""
    stack = ExitStack()
    atexit.register(stack.close)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    make_certificates(folder)
    security = "org.apache.kafka.common.security"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": (
            f'{security}.plain.PlainLoginModule required user_alice="{PASSWORD}" user_limited="{PASSWORD}";'
        ),
        "listener.name.login.scram-sha-256.sasl.jaas.config": f"{security}.scram.ScramLoginModule required;",
        "listener.name.login.scram-sha-512.sasl.jaas.config": f"{security}.scram.ScramLoginModule required;",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:alice;User:CN=client",
    }
    users = [f"--add-scram=SCRAM-SHA-{bits}=[name=alice,password={PASSWORD}]" for bits in (256, 512)]
    broker = stack.enter_context(Broker(0, {"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_SSL"}, properties, users))
    broker.certificates = folder
    return broker


@pytest.fixture
def broker():
    if reason := missing_tool():
        pytest.skip(reason)
    return shared_broker()


@pytest.fixture
def kafka(broker):
    """Settings for a topic of this test's own, which does not exist yet. No stall passes for an eviction or outage."""
    patience = {"session_seconds": 45, "timeout_seconds": 60}
    return KafkaSettings(brokers=broker.address, topic=f"t-{uuid.uuid4().hex[:8]}", checkpoint_seconds=0.3, **patience)


@pytest.fixture
def no_handover(monkeypatch):
    """For a test whose last owner never saves, and is not worth waiting for."""
    monkeypatch.setattr("stream_outliers.kafka.worker.HANDOVER_SHARE", 0)


@pytest.fixture
def closed_address():
    """Held, so that no other test's server takes it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(params=DRIVERS)
def driver(request):
    return request.param


@pytest.fixture
def probe(kafka):
    with Probe(kafka) as probe:
        yield probe
