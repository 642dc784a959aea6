"""The outbound policy says where the platform's calls may go.

The rule is applied to the address that is dialled, never to a name.
"""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from os import environ
from typing import Self
from urllib.parse import unquote, urlsplit

Network = IPv4Network | IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")


class DeniedAddress(OSError):
    """An address is in a denied network. As an `OSError`, an HTTP client treats it as a failure to connect."""


def parse_networks(text: str) -> list[Network]:
    return [ip_network(each.strip(), strict=False) for each in text.split(",") if each.strip()]


def is_secure(url: str) -> bool:
    """Tell whether nobody on the network can answer for the URL: it uses TLS, or it is on this machine."""
    try:
        parts = urlsplit(url)
        if parts.scheme == "http":
            return parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return False
    return parts.scheme == "https" and bool(parts.hostname)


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


@dataclass(frozen=True)
class Proxy:
    """The HTTP proxy that calls go through, and the targets that are dialled directly all the same."""

    url: str
    """The address is without its user and password, so that it can be shown."""
    headers: Mapping[str, str] = field(repr=False)
    direct_domains: Sequence[str]
    direct_networks: Sequence[Network]

    @classmethod
    def from_environment(cls) -> Self | None:
        url = environ.get("CTXMESH_OUTBOUND_PROXY", "").strip()
        return cls.parse(url, environ.get("CTXMESH_OUTBOUND_NO_PROXY", "")) if url else None

    @classmethod
    def parse(cls, url: str, exceptions: str) -> Self:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # its text can quote the password
            is_valid = False
        if not is_valid or parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError(
                "CTXMESH_OUTBOUND_PROXY should look like http://user:password@host:3128, "
                "with special characters percent-encoded."
            )
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        headers = {"Proxy-Authorization": f"Basic {b64encode(login.encode()).decode()}"} if login != ":" else {}
        domains, networks = [], []
        for each in exceptions.lower().replace(",", " ").split():
            try:
                networks.append(ip_network(each, strict=False))
            except ValueError:
                if not re.fullmatch(r"(\*?\.)?[\w-]+(\.[\w-]+)*\.?", each):
                    raise ValueError(
                        f"CTXMESH_OUTBOUND_NO_PROXY should list domains, addresses and networks, not {each!r}."
                    ) from None
                domains.append(each.strip("*."))
        return cls(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", headers, domains, networks)

    def skips_name(self, host: str) -> bool:
        name = f".{host.lower().rstrip('.')}"
        return any(name.endswith(f".{domain}") for domain in self.direct_domains)

    def skips_address(self, address: str) -> bool:
        return any(ip_address(address) in network for network in self.direct_networks)
