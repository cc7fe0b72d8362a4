"""Fills the templates. Everything that goes into them is escaped, and the pages may load nothing from outside."""

import base64
import functools
import hashlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from stream_outliers.detector.verdicts import Status
from stream_outliers.formats.events import Culprit, EpisodeEvent
from stream_outliers.web.charts import score_chart, spectrum_bars
from stream_outliers.web.episodes import at_fault
from stream_outliers.web.trace import Trace

if TYPE_CHECKING:
    from jinja2 import Environment

CHARTS = 8
MODEL_ROWS = 200

_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class ModelView:
    name: str
    status: Status
    state: str
    tone: str  # good, warn or bad
    trace: Trace | None


@dataclass(frozen=True)
class EpisodeView:
    event: EpisodeEvent
    peak: float
    historical: bool = False


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


@functools.cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    script = hashlib.sha256((_TEMPLATES / "refresh.js").read_text().encode()).digest()
    environment.globals.update(script_hash=base64.b64encode(script).decode(), CHARTS=CHARTS, MODEL_ROWS=MODEL_ROWS)
    environment.filters.update(
        number=number,
        whole="{:,.0f}".format,
        percent="{:.2f}%".format,
        moment=_moment,
        change=_change,
        at_fault=at_fault,
        score_chart=score_chart,
        spectrum_bars=spectrum_bars,
    )
    return environment


def _moment(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}" if time else ""


def _change(part: Culprit) -> str:
    if part.observed is None or part.expected is None:
        return ""
    if part.expected == 0:
        return "new" if part.observed else ""
    ratio = part.observed / part.expected if part.expected > 0 else -1
    if ratio < 0 or ratio >= 1e4:
        return ("+" if part.observed > part.expected else "") + number(part.observed - part.expected)
    if abs(ratio - 1) < 0.1:
        return f"{100 * (ratio - 1):+.2g}%"
    return f"{ratio:,.0f}\N{MULTIPLICATION SIGN}" if ratio >= 10 else f"{ratio - 1:+.0%}"
