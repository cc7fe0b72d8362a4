"""Series selectors as PromQL writes them, such as `http_requests_total{job="api", code=~"5.."}`."""

import ast
import json
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

NAME = "__name__"
QUERY = "__query__"  # stands in for the name, which most PromQL functions drop

Labels = Mapping[str, str]

_TEXT = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`"""
_WORD = r"[^\W\d][\w:.-]*"
_MATCHER = re.compile(rf"\s*({_WORD}|{_TEXT})\s*(=~|!~|!=|=)\s*({_TEXT})\s*(?:,|(?=}}))")
_SELECTOR = re.compile(rf"\s*(?P<name>{_WORD})?\s*(?P<matchers>{{(?:{_MATCHER.pattern})*\s*}})?\s*")


class Matcher(NamedTuple):
    label: str
    operator: str
    value: str

    def accepts(self, labels: Labels) -> bool:
        """As in Prometheus, an absent label is an empty one, and a pattern must match the whole value."""
        found = name_of(labels) if self.label == NAME else labels.get(self.label, "")
        same = _matches(self.value, found) if self.operator.endswith("~") else found == self.value
        return same != self.operator.startswith("!")


def selected(selectors: tuple[str, ...], labels: Labels) -> bool:
    return any(all(matcher.accepts(labels) for matcher in parse(selector)) for selector in selectors)


@cache
def parse(selector: str) -> tuple[Matcher, ...]:
    whole = _SELECTOR.fullmatch(selector)
    if not whole or not selector.strip():
        raise ValueError(f"""{selector!r} is not a series selector; write one as 'up{{job="api", zone=~"eu-.*"}}'""")
    matchers = [Matcher(NAME, "=", whole["name"])] if whole["name"] else []
    try:
        for label, operator, value in _MATCHER.findall(whole["matchers"] or ""):
            matchers.append(Matcher(_unquoted(label), operator, _unquoted(value)))
            matchers[-1].accepts({})
    except (SyntaxError, pa.ArrowInvalid) as error:
        raise ValueError(f"{selector!r} has a bad value or pattern: {error}") from None
    return tuple(matchers)


def is_selector(query: str) -> bool:
    """Names may hold a hyphen here, as Telegraf's do, but in a query that is a minus."""
    whole = _SELECTOR.fullmatch(query)
    return whole is not None and "-" not in (whole["name"] or "")


def name_of(labels: Labels) -> str:
    return labels.get(NAME) or labels.get(QUERY, "")


def spell(labels: Labels, without: tuple[str, ...] = ()) -> str:
    """The series as Prometheus prints it."""
    shown = [
        f"{label}={json.dumps(value, ensure_ascii=False)}"
        for label, value in labels.items()
        if label not in (NAME, QUERY, *without)
    ]
    return name_of(labels) + (f"{{{','.join(shown)}}}" if shown or not name_of(labels) else "")


def _unquoted(text: str) -> str:
    if text[0] not in "\"'":
        return text.strip("`")
    if unknown := set(re.findall(r"\\(.)", text)) - set("abfnrtvxuU01234567\\\"'"):
        raise SyntaxError(f"\\{unknown.pop()} is no escape; double the backslash, or put the value in backticks")
    return str(ast.literal_eval(text))


@lru_cache(maxsize=1 << 16)
def _matches(pattern: str, text: str) -> bool:
    """Arrow's patterns are RE2, like Prometheus's, and take linear time."""
    return bool(pc.match_substring_regex(pa.array([text]), f"^(?s:{pattern})$")[0].as_py())
