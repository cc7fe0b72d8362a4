"""Prometheus's range-query API."""

import base64
import logging
import re
import ssl
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlencode

import msgspec

from stream_outliers.errors import UserError
from stream_outliers.features.selectors import is_selector
from stream_outliers.formats.decoder import Refusal
from stream_outliers.formats.prometheus import LARGEST_ANSWER, Answer, answer
from stream_outliers.kafka.drivers.access import reveal
from stream_outliers.promql.settings import PromqlSettings

logger = logging.getLogger(__name__)

_CANNOT_EVALUATE = 422
_MENDS = {
    401: "check promql.username and password, or promql.token",
    403: "check promql.username and password, or promql.token",
    404: "promql.url must be the address that /api/v1 follows",
}


class QueryError(UserError):
    """`final` says that the data of that time is at fault, so that asking again will not help."""

    def __init__(self, message: str, *, final: bool = False) -> None:
        super().__init__(message)
        self.final = final


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the login to another host."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Client:
    def __init__(self, settings: PromqlSettings) -> None:
        if not settings.queries:
            raise UserError('there is nothing to ask: under [promql.queries], add lines such as load = "node_load1"')
        try:
            tls = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise UserError(f"promql.ca_file {settings.ca_file} is not a readable PEM file: {error.strerror}") from None
        self._settings = settings
        self._opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=tls), _NoRedirects)
        self._headers()

    def query(self, name: str, first: int, last: int, step: int) -> Answer:
        """Times are in milliseconds, and `last` is included."""
        settings, where = self._settings, f"Prometheus at {self._settings.url}"
        query = settings.queries[name]
        if is_selector(query):
            # Prometheus would repeat the last sample for five minutes, and a counter would seem to stand still.
            query = f"last_over_time({query}[{step}ms])"
        form = {"query": query, "start": f"{first / 1000:.3f}", "end": f"{last / 1000:.3f}"}
        address, body = f"{settings.url.rstrip('/')}/api/v1/query_range", urlencode(form | {"step": f"{step}ms"})
        request = urllib.request.Request(address, body.encode(), self._headers())
        try:
            with self._opener.open(request, timeout=settings.timeout_seconds) as response:
                data = response.read(LARGEST_ANSWER + 1)
            if len(data) > LARGEST_ANSWER:
                raise Refusal("too_large", f"its answer is over {LARGEST_ANSWER >> 20} MiB; select fewer series")
            found = answer(data)
        except HTTPError as error:
            message = f"{where} refused the query {name}: {_cause(error)}"
            raise QueryError(message, final=error.code == _CANNOT_EVALUATE) from None
        except (OSError, HTTPException) as error:
            raise QueryError(f"cannot reach {where}: {getattr(error, 'reason', error)}; check promql.url") from None
        except Refusal as refusal:
            raise QueryError(f"{where} failed the query {name}: {refusal.detail}") from None
        except ValueError as error:
            raise QueryError(f"{settings.url} does not answer as Prometheus does: {error}; check promql.url") from None
        for warning in found.warnings:
            logger.warning("%s warns of the query %s: %s", where, name, warning)
        return found

    def _headers(self) -> dict[str, str]:
        """Read anew each time, as a token in a file is rotated."""
        settings = self._settings
        headers = {name: reveal(f"headers.{name}", value, "promql") or "" for name, value in settings.headers.items()}
        if settings.username:
            login = f"{settings.username}:{reveal('password', settings.password, 'promql') or ''}"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        elif settings.token:
            headers["Authorization"] = f"Bearer {reveal('token', settings.token, 'promql')}"
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
                raise UserError(f"promql: the header {name!r} must be one line of printable ASCII")
        return headers


def _cause(error: HTTPError) -> str:
    with error, suppress(ValueError, OSError, HTTPException):
        if said := msgspec.json.decode(error.read(1 << 16), type=Answer).error:
            return said[:500]
    mend = "it redirects; set promql.url to the final address" if error.code < 400 else _MENDS.get(error.code)
    return f"HTTP {error.code}" + (f"; {mend}" if mend else "")
