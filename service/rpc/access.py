"""Who may connect: loopback by default, a token anywhere else, and TLS if asked for."""

import ipaddress
import os
import ssl
from pathlib import Path
from typing import NamedTuple

from greenroom.core.config import Config
from greenroom.core.errors import UsageError

TOKEN_VARIABLE = "GREENROOM_TOKEN"
LOOPBACK = "127.0.0.1"


class Access(NamedTuple):
    host: str = LOOPBACK
    port: int = 0
    tls_certificate: str | None = None
    tls_key: str | None = None

    @classmethod
    def of(cls, config: Config) -> Access:
        return cls(config.grpc_host, config.grpc_port or 0, config.tls_certificate, config.tls_key)

    def check(self) -> None:
        if not 0 <= self.port <= 65535:
            raise UsageError(f"The port cannot be {self.port}: it must be from 0 to 65535.")
        if not given_token() and not _is_loopback(self.host):
            raise UsageError(
                f"Listening on {self.host!r} lets other machines in, so it needs a token. "
                f"Set {TOKEN_VARIABLE}, as in: export {TOKEN_VARIABLE}=$(openssl rand -hex 32)"
            )
        self.tls_pair()

    def address(self, port: int) -> str:
        host = self.host.strip("[]")
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def tls_pair(self) -> tuple[bytes, bytes] | None:
        """The key and the certificate chain."""
        if not (self.tls_key or self.tls_certificate):
            return None
        if not (self.tls_key and self.tls_certificate):
            raise UsageError("TLS needs both tls_certificate and tls_key.")
        key, chain = Path(self.tls_key), Path(self.tls_certificate)
        try:
            # gRPC would say only that it failed to bind.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, key, password="")
            return key.read_bytes(), chain.read_bytes()
        except OSError as error:
            raise UsageError(
                f"tls_certificate {chain} and tls_key {key} must be a PEM chain and its unencrypted key: "
                f"{error.strerror}"
            ) from None


def check_access(config: Config) -> None:
    """Refuses, before any worker starts, what the gateway would refuse later."""
    if config.grpc_port is not None:
        Access.of(config).check()
    elif Access.of(config) != Access():
        raise UsageError("grpc_host, tls_certificate and tls_key do nothing without grpc_port.")


def given_token() -> str:
    """Empty if none is set."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{TOKEN_VARIABLE} must be printable ASCII, or no client could send it.")
    return token


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
