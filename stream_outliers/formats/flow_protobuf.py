"""Flow records in protobuf, each after its length as a varint, as goflow2 writes them."""

from collections.abc import Iterator
from operator import attrgetter
from socket import AF_INET, AF_INET6, inet_ntop
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from stream_outliers.errors import UserError
from stream_outliers.formats.decoder import Refusal
from stream_outliers.formats.settings import InputSettings
from stream_outliers.formats.source import BLOCK_BYTES, Source

_LONGEST_VARINT = 3  # no flow record is 2 MiB long


class ProtobufFlows:
    def __init__(self, settings: InputSettings) -> None:
        mapping, field = settings.flows, descriptor_pb2.FieldDescriptorProto
        self._names = list(mapping.protobuf)
        addresses = {*mapping.names("src_addr"), *mapping.names("dst_addr")}
        self._addresses = [name for name in self._names if name in addresses or name.endswith("_address")]
        file = descriptor_pb2.FileDescriptorProto(name="flow.proto", syntax="proto3")
        message = file.message_type.add(name="Flow")
        for name, number in mapping.protobuf.items():
            kind = field.TYPE_BYTES if name in self._addresses else field.TYPE_UINT64
            message.field.add(name=f"f{number}", number=number, type=kind, label=field.LABEL_OPTIONAL)
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        self._parse = message_factory.GetMessageClass(pool.FindMessageTypeByName("Flow")).FromString
        self._values = attrgetter(*(member.name for member in message.field), "__class__")

    def read(self, value: bytes) -> list[dict[str, Any]]:
        frames, end = _frames(value)
        try:
            if end < len(value):
                raise DecodeError
            flows = [dict(zip(self._names, self._values(self._parse(value[a:b])), strict=False)) for _, a, b in frames]
            for flow in flows:
                if not any(flow.values()):
                    raise DecodeError
                for name in self._addresses:
                    flow[name] = (
                        inet_ntop(AF_INET if len(flow[name]) == 4 else AF_INET6, flow[name]) if flow[name] else ""
                    )
        except (DecodeError, ValueError):
            raise Refusal("malformed", "neither a JSON object nor a flow in protobuf after its length") from None
        return flows


def is_framed(head: bytes) -> bool:
    """A record's first tag is that of a low field number, which is a control character; text has none so early."""
    return any(byte < 32 and byte not in b"\t\n\r" for byte in head[1:4]) and not head.startswith((b"PAR1", b"PK"))


def framed_messages(source: Source) -> Iterator[list[bytes]]:
    pending = b""
    while block := source.stream.read1(BLOCK_BYTES):
        pending += block
        frames, end = _frames(pending)
        yield [pending[start:stop] for start, _, stop in frames]
        pending = pending[end:]
        if len(pending) > 2 * BLOCK_BYTES:
            break
    if pending:
        raise UserError(f"{source.name} has a protobuf record that is cut short or damaged")


def _frames(data: bytes) -> tuple[list[tuple[int, int, int]], int]:
    """Where each whole record's length, body and end are, and where the rest begins."""
    frames, start = [], 0
    while start < len(data):
        if data[start] == 10:  # goflow2 puts a newline between the records of a file; none is only ten bytes long
            start += 1
            continue
        length = 0
        for place, byte in enumerate(data[start : start + _LONGEST_VARINT]):
            length |= (byte & 127) << 7 * place
            if byte < 128:
                break
        stop = start + place + 1 + length
        if byte >= 128 or stop > len(data):
            break
        frames.append((start, stop - length, stop))
        start = stop
    return frames, start
