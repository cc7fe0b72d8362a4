"""Chooses the decoder that `input.format` names."""

from stream_outliers.errors import UserError
from stream_outliers.formats.decoder import Decoder
from stream_outliers.formats.float32 import Float32Decoder
from stream_outliers.formats.json_vectors import JsonDecoder
from stream_outliers.formats.prometheus import AdapterDecoder, RangeDecoder
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.telegraf import TelegrafDecoder


def make_decoder(settings: InputSettings, limits: Limits, state: bytes = b"", label: str | None = None) -> Decoder:
    """`state` is from the `to_bytes` of a decoder of the same format. `label` names a truth field."""
    match settings.format:
        case "json":
            return JsonDecoder(settings, limits, state, label)
        case "flows":
            from stream_outliers.formats.flows import FlowDecoder  # protobuf is slow to import

            return FlowDecoder(settings, limits, state, label)
        case "prometheus":
            return AdapterDecoder(settings, limits, label)
        case "promql":
            return RangeDecoder(settings, limits, label)
        case "telegraf":
            return TelegrafDecoder(settings, limits, label)
        case "ratings":
            from stream_outliers.formats.ratings import RatingDecoder  # scipy is slow to import

            return RatingDecoder(settings, limits, label)
        case "float32":
            if settings.group_by is not None:
                raise UserError("float32 has no field for input.group_by; use input.group_by_message_key")
            return Float32Decoder(settings, limits)
