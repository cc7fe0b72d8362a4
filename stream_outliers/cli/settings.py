"""Settings: one TOML file, overridden by STREAM_OUTLIERS_* variables, overridden by flags."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from stream_outliers.errors import UserError
from stream_outliers.kafka.settings import KafkaSettings
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.promql.settings import PromqlSettings
from stream_outliers.web.settings import WebSettings

PREFIX = "STREAM_OUTLIERS_"
_NOT_SETTINGS = {f"{PREFIX}LOG_LEVEL", f"{PREFIX}LOG_FORMAT"}
# Kubernetes sets these in every pod for a Service named stream-outliers or stream-outliers-*.
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT(_\d+_(TCP|UDP).*)?$")


class Config(PipelineSettings, frozen=True, kw_only=True):
    kafka: KafkaSettings = msgspec.field(default_factory=KafkaSettings)
    promql: PromqlSettings = msgspec.field(default_factory=PromqlSettings)
    web: WebSettings = msgspec.field(default_factory=WebSettings)

    @property
    def pipeline(self) -> PipelineSettings:
        """The part that decides the events. It holds no secret."""
        return msgspec.convert(self, PipelineSettings, from_attributes=True)


def load_config(
    path: str | Path | None = None, flags: Mapping[str, object] | None = None, connector: str | None = None
) -> Config:
    """`flags` maps dotted keys to values; None stands for a flag that was not given."""
    if connector is not None:
        if path is not None:
            raise UserError("give a config or a connector, not both; `init` writes a connector's config to edit")
        path = connector_file(connector)
    tables = {} if path is None else _read(Path(path))
    for key, value in [*_from_environment(), *(flags or {}).items()]:
        if value is not None:
            _put(tables, key, value)
    try:
        config = msgspec.convert(tables, Config, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(_explain(str(error))) from None
    return msgspec.structs.replace(config, ratings=config.ratings.with_file_read())


def connectors() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel carries the connectors inside the package; a checkout has them beside it.
    folder = package / "_connectors" if (package / "_connectors").is_dir() else package.parent / "connectors"
    return {file.parent.name: file for file in sorted(folder.glob("*/pipeline.toml"))}


def connector_file(name: str) -> Path:
    if name not in (known := connectors()):
        raise UserError(f"there is no connector {name!r}; choose from: {', '.join(known) or 'none'}")
    return known[name]


def setting_types(shape: inspect.Type | None = None, prefix: str = "") -> dict[str, list[inspect.Type]]:
    """Every dotted key, tables included, with the types that it takes."""
    found: dict[str, list[inspect.Type]] = {}
    for option in _options(shape or inspect.type_info(Config)):
        if isinstance(option, inspect.VarTupleType | inspect.ListType):
            found |= setting_types(option.item_type, f"{prefix[:-1]}[].")
        elif isinstance(option, inspect.StructType):
            for field in option.fields:
                found[prefix + field.encode_name] = _options(field.type)
                found |= setting_types(field.type, f"{prefix}{field.encode_name}.")
    return found


def _options(shape: inspect.Type) -> list[inspect.Type]:
    if isinstance(shape, inspect.Metadata):
        return _options(shape.type)
    if isinstance(shape, inspect.UnionType):
        return [option for member in shape.types for option in _options(member)]
    return [shape]


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None


def _from_environment() -> Iterator[tuple[str, object]]:
    types = setting_types()
    keys = {PREFIX + key.upper().replace(".", "_"): key for key in types if "[]" not in key}
    # A table comes before its own keys, which then override it.
    for name, text in sorted(os.environ.items()):
        if name in keys:
            yield keys[name], _parse_variable(text, types[keys[name]])
        elif name.startswith(PREFIX) and name not in _NOT_SETTINGS and not _SERVICE_LINK.search(name):
            raise UserError(f"unknown variable {name}; {_mend(name, list(keys))}")


def _parse_variable(text: str, options: list[inspect.Type]) -> object:
    """Text stays as it is. A list or table is written as in TOML; a list may also be plain, with commas."""
    takes_list = any(isinstance(option, inspect.CollectionType) for option in options)
    if takes_list or any(isinstance(option, inspect.DictType | inspect.StructType) for option in options):
        with suppress(tomllib.TOMLDecodeError):
            if isinstance(value := tomllib.loads(f"value = {text}")["value"], list | dict):
                return value
    return [item.strip() for item in text.split(",") if item.strip()] if takes_list else text


def _put(tables: dict[str, Any], key: str, value: object) -> None:
    *path, last = key.split(".")
    for name in path:
        tables = tables.setdefault(name, {})
        if not isinstance(tables, dict):
            raise UserError(f"setting {name} must be a table: write [{name}] on a line of its own")
    tables[last] = value


def _explain(problem: str) -> str:
    problem, _, place = problem.partition(" - at `$.")
    place = place.rstrip("`")
    types = setting_types()
    general = re.sub(r"\[\d+\]", "[]", place)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        dot = "." if place else ""
        moved = [key for key in types if key.endswith(f".{unknown[1]}")]
        mend = f"did you mean {' or '.join(moved)}?" if moved else _mend(general + dot + unknown[1], list(types))
        return f"unknown setting {place}{dot}{unknown[1]}; {mend}"
    choices = [v for option in types.get(general, []) if isinstance(option, inspect.LiteralType) for v in option.values]
    if choices:
        problem = f"choose from: {', '.join(map(str, choices))}"
    return f"bad setting {place}: {problem[0].lower()}{problem[1:]}" if place else f"bad settings: {problem}"


def _mend(wrong: str, known: list[str]) -> str:
    close = difflib.get_close_matches(wrong, known, n=1, cutoff=0.75)
    return f"did you mean {close[0]}?" if close else "remove it, or look it up in docs/settings.md"
