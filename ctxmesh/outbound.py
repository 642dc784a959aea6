"""Where the platform's calls may go. The rule is applied to the address that is dialled, never to a name."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Network = IPv4Network | IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")


class DeniedAddress(OSError):
    """An `OSError`, so that an HTTP client treats it as a connection that could not be made."""


def parse_networks(text: str) -> list[Network]:
    return [ip_network(each.strip(), strict=False) for each in text.split(",") if each.strip()]


def check_address(host: str, denied: Sequence[Network]) -> None:
    try:
        address = ip_address(host.partition("%")[0])
    except ValueError:  # such as 0x7f.1, which the system would still dial
        raise DeniedAddress(f"{host} is not an address in its standard form") from None
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    if address.is_unspecified:  # dialling 0.0.0.0 or :: reaches this machine
        address = ip_address("127.0.0.1" if address.version == 4 else "::1")
    if network := next((each for each in denied if address in each), None):
        raise DeniedAddress(f"{address} is in the denied network {network} (CTXMESH_DENIED_NETWORKS)")
