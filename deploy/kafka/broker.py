"""A real one-node Apache Kafka on loopback, run from its Maven jars: `python -m deploy.kafka.broker [PORT]`."""

import base64
import fcntl
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

POM = Path(__file__).with_name("pom.xml")
_JAVA = ("java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_ONE_SMALL_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.cleaner.backoff.ms": 1000,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 2,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
}


def missing_tool() -> str | None:
    """Why no broker can start here, if none can."""
    if not shutil.which("java"):
        return "Apache Kafka needs Java 17 or later, and `java` is not on the PATH"
    if not _jar_folder().exists() and not shutil.which("mvn"):
        return "Apache Kafka's jars are fetched with Maven, and `mvn` is not on the PATH"
    return None


def _jar_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stream-outliers"
    return cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"


def fetch_jars() -> Path:
    folder = _jar_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
            _run(["mvn", "--batch-mode", "--quiet", "--file", str(POM), *goal])
            partial.rename(folder)
    return folder


def _run(command: Sequence[str]) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-3000:]}")


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Broker:
    """`listeners` adds names with their security protocols. `addresses` gives HOST:PORT by name."""

    def __init__(
        self,
        port: int = 0,
        listeners: Mapping[str, str] | None = None,
        properties: Mapping[str, object] | None = None,
        format_arguments: Sequence[str] = (),
    ) -> None:
        self._java = [*_JAVA, "-cp", f"{fetch_jars()}/*"]
        self._folder = Path(tempfile.mkdtemp(prefix="kafka-"))
        self._format_arguments = format_arguments
        self._process: subprocess.Popen[bytes] | None = None
        self.cluster_id = "A" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]
        self.log = self._folder / "broker.log"

        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        ports = free_ports(len(protocols))
        ports[0] = port or ports[0]
        self.addresses = {name: f"127.0.0.1:{number}" for name, number in zip(protocols, ports, strict=True)}
        self.address = self.addresses["PLAINTEXT"]
        bound = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        self.settings = {
            **_ONE_SMALL_NODE,
            "log.dirs": self._folder / "data",
            "listeners": bound,
            "advertised.listeners": bound,
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
            "controller.quorum.bootstrap.servers": self.addresses["CONTROLLER"],
            **(properties or {}),
        }
        self._config = self._folder / "server.properties"

    def __enter__(self) -> Self:
        try:
            self._config.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
            tool = ["kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", str(self._config)]
            alone = [] if "controller.quorum.voters" in self.settings else ["--standalone"]
            _run([*self._java, *tool, *alone, *self._format_arguments])
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)
        shutil.rmtree(self._folder, ignore_errors=True)

    def start(self) -> None:
        with self.log.open("wb") as log:
            command = [*self._java, "kafka.Kafka", str(self._config)]
            self._process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        deadline = time.monotonic() + 180
        while "Kafka Server started" not in (said := self.log.read_text(errors="replace")):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{said[-3000:]}")
            time.sleep(0.1)

    def stop(self, how: int = signal.SIGTERM) -> None:
        if self._process:
            self._process.send_signal(how)
            self._process.wait()

    def send_signal(self, number: int) -> None:
        assert self._process
        self._process.send_signal(number)

    def wait(self) -> int:
        assert self._process
        return self._process.wait()


@contextmanager
def brokers(count: int) -> Iterator[list[Broker]]:
    """One cluster, in which each node's id is its index. A new topic has one replica unless it asks for more."""
    nodes = [Broker(properties={"node.id": n, "offsets.topic.replication.factor": count}) for n in range(count)]
    voters = ",".join(f"{number}@{node.addresses['CONTROLLER']}" for number, node in enumerate(nodes))
    with ExitStack() as stack:
        for node in nodes:
            node.cluster_id, node.settings["controller.quorum.voters"] = nodes[0].cluster_id, voters
            del node.settings["controller.quorum.bootstrap.servers"]
            stack.push(node)
        with ThreadPoolExecutor(count) as pool:  # none starts without a quorum
            list(pool.map(Broker.__enter__, nodes))
        yield nodes


def main() -> None:
    if reason := missing_tool():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 9092
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        sys.exit(f"cannot use port {port}: {error.strerror}; choose another with `make kafka PORT=...`")
    print("Starting Kafka; the first time, Maven fetches its jars.", flush=True)
    try:
        with Broker(port) as broker:
            print(
                f"Kafka is at {broker.address}; its log is {broker.log}. Ctrl-C stops it and drops its data.",
                flush=True,
            )
            sys.exit(broker.wait())
    except RuntimeError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
