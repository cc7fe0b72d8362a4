"""The README's commands run, and the docs and --help agree with the code."""

import os
import re
import shlex
import subprocess
import sys
import typing
import uuid
from pathlib import Path

import click
import pytest

from benchmarks.rig import Probe, wait_until
from stream_outliers.cli.main import main
from stream_outliers.cli.stories.metrics import INCIDENTS
from stream_outliers.detector.verdicts import NoticeKind
from stream_outliers.formats.events import Culprit, Event
from stream_outliers.formats.messages import REASONS
from stream_outliers.kafka.settings import KafkaSettings
from tests.kafka.fixtures import broker  # noqa: F401
from tests.web.tools import PATIENT, ROOT, get, program

README = (ROOT / "README.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


@pytest.fixture
def clone(tmp_path):
    """The checkout, with this interpreter standing in for the one that make would install."""
    for name in ("Makefile", "pyproject.toml", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    folder = tmp_path / ".venv" / "bin"
    folder.mkdir(parents=True)
    (folder / "stream-outliers").symlink_to(Path(sys.executable).with_name("stream-outliers"))
    (folder / "activate").write_text(f"PATH={shlex.quote(str(folder))}:$PATH\n")
    for stamp in ("bin/pip", ".installed", ".installed-dev"):
        (folder.parent / stamp).touch()
    return tmp_path


@pytest.mark.xdist_group("kafka")
def test_the_readmes_commands_run(clone, broker):  # noqa: F811
    program("make")
    kafka = KafkaSettings(brokers=broker.address, topic="shop", group=uuid.uuid4().hex)
    variables = {"KAFKA_BROKERS": kafka.brokers, "KAFKA_GROUP": kafka.group, "WEB_LISTEN": "127.0.0.1:0"}
    outer = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "ARGS", "VENV")}
    env = outer | PATIENT | {f"STREAM_OUTLIERS_{name}": value for name, value in variables.items()}
    activate, printed = "true", {}
    for line in "".join(blocks("sh")).splitlines():
        words = shlex.split(line, comments=True)
        if words[0] == ".":
            activate = line
            continue
        if words in (["make", "kafka"], ["make", "test"]):  # both are running already
            words.append("--dry-run")
        command, log = ["sh", "-c", f"{activate}; exec {shlex.join(words)}"], clone / "log"
        with (
            log.open("w") as output,
            subprocess.Popen(command, cwd=clone, env=env, stdout=output, stderr=output) as process,
        ):
            if "open http" in line:
                visit(process, log, "2,880 rows" if words[1] == "run" else 'class="top" d="M')
            else:
                assert process.wait() == 0, log.read_text()
        printed[words[1]] = log.read_text()

    assert "Precision" in (clone / "shop.html").read_text()
    episodes = re.findall(r'"state":"open".*?"features":\[\{"feature":"(\w+)', printed["scan"])
    assert len(episodes) == len(INCIDENTS) and all(map(dict.__contains__, INCIDENTS.values(), episodes))
    scanned = re.findall(r'"type":"vector".*?"row":(\d+)', printed["scan"])
    with Probe(kafka) as probe:
        assert [str(event["row"]) for event in probe.alerts() if event["type"] == "vector"] == scanned != []


def visit(process, log, words):
    def page():
        assert process.poll() is None, log.read_text()
        url = re.search(r"page is at (http://[\d.:]+/)", log.read_text())
        return get(url[1])[1] if url else ""

    try:
        wait_until(lambda: words in page(), "the page", pause=0.5)
    finally:
        process.terminate()


def test_the_readmes_python_prints_what_it_says(capsys):
    for code in blocks("python"):
        exec(code, {})
        assert capsys.readouterr().out.splitlines() == re.findall(r"^print.*# (.*)", code, re.MULTILINE) != []


def test_every_link_in_the_docs_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("connectors/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_field_kind_and_reason_of_an_event_is_in_the_docs():
    names = [name for shape in (*typing.get_args(Event), Culprit) for name in shape.__struct_fields__]
    manual = (ROOT / "docs" / "events.md").read_text()
    documented = set(re.findall(r'[`"](\w+)[`"]', manual))
    assert {*names, *typing.get_args(NoticeKind), *REASONS} - documented == set()


def commands(command=main, path=("stream-outliers",)):
    yield path, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(None, name), (*path, name))


def test_every_command_explains_its_options_and_has_an_example_that_uses_only_real_ones():
    everything = dict(commands())
    for path, command in everything.items():
        words = shlex.split(command.epilog.removeprefix("Example: "))
        assert tuple(words[: len(path)]) == path and command.help
        assert all(option.help for option in command.params if isinstance(option, click.Option))
        shown = next(everything[start] for size in (3, 2) if (start := tuple(words[:size])) in everything)
        assert {word for word in words if word.startswith("--")} <= {o for each in shown.params for o in each.opts}
