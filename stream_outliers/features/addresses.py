"""An address is two 64-bit words. IPv4 is mapped into IPv6, and an anonymised address is a plain number."""

from ipaddress import IPv4Address, IPv6Address

import numpy as np
from numpy.typing import NDArray

from stream_outliers.features.flow_settings import FlowSettings

Words = NDArray[np.uint64]

ABSENT = bytes(16)
IPV4 = bytes(10) + b"\xff\xff"
NUMBERED = (1).to_bytes(8)  # 0:0:0:1::/64 is reserved, so no real address starts so
_IPV4_TAG = 0xFFFF


def masked(words: Words, settings: FlowSettings) -> Words:
    """Each of the (n, 2) addresses cut to its prefix."""
    if (settings.ipv4_prefix, settings.ipv6_prefix) == (32, 128):
        return words
    lengths = (128, 96 + settings.ipv4_prefix, settings.ipv6_prefix)
    masks = np.array([divmod(2**128 - 2 ** (128 - length), 2**64) for length in lengths], np.uint64)
    ipv4 = (words[:, 0] == 0) & (words[:, 1] >> 32 == _IPV4_TAG)
    cut: Words = words & masks[np.select([words[:, 0] == 1, ipv4], [0, 1], 2)]
    return cut


def address_text(high: int, low: int, settings: FlowSettings) -> str:
    if high == 1:
        return str(low)
    if high == 0 and low >> 32 == _IPV4_TAG:
        return f"{IPv4Address(low % 2**32)}/{settings.ipv4_prefix}".removesuffix("/32")
    return f"{IPv6Address(high << 64 | low)}/{settings.ipv6_prefix}".removesuffix("/128")
