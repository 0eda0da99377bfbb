"""The key that a controller and its workers share, and the TLS by which each proves to have it.

The key is a certificate authority's. Monarch checks a certificate against the address that it
dials, so each machine signs one of its own.
"""

import contextlib
import datetime
import ipaddress
import os
import socket
import ssl
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from monarch._rust_bindings.monarch_hyperactor.config import reload_config_from_env

from rl.errors import UsageError
from rl.memory_files import memory_file
from rl.paths import writing_to

_PEM = serialization.Encoding.PEM
_AUTHORITY = "kernelsmith cluster"
_MOST_KEY_BYTES = 4096
_HANDSHAKE_SECONDS = 60.0


class ClusterKey:
    def __init__(self, key: Ed25519PrivateKey | None = None) -> None:
        self._key = key or Ed25519PrivateKey.generate()

    @classmethod
    def from_file(cls, path: Path) -> "ClusterKey":
        """Makes the file if there is none."""
        if not os.path.lexists(path):
            cls().save(path)
        try:
            with path.open("rb") as file:
                key = serialization.load_pem_private_key(file.read(_MOST_KEY_BYTES), None)
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise UsageError(f"{path} is not a cluster's key. Name a new file, and one is made.")
        if path.stat().st_mode & 0o077:
            raise UsageError(
                f"others have access to {path}, with which they could run code as you. Run "
                "`chmod 600` on it, or delete it to get a new key."
            )
        return cls(key)

    def save(self, path: Path) -> None:
        """Of several hosts that share a home folder and start at once, the first one's stands."""
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent) as file:
                file.write(_private_pem(self._key))
                file.flush()
                with contextlib.suppress(FileExistsError):
                    os.link(file.name, path)

    def authority(self) -> bytes:
        rights = x509.BasicConstraints(ca=True, path_length=0)
        return self._certificate(_AUTHORITY, self._key, rights)

    def identity(self, address: str) -> bytes:
        """A certificate for the machine at `address`, and that certificate's own key."""
        own = Ed25519PrivateKey.generate()
        name = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
        return self._certificate(address, own, name) + _private_pem(own)

    def hand_to_monarch(self, address: str) -> None:
        """For this process and those that it starts."""
        identity = _in_memory(self.identity(address))
        os.environ["HYPERACTOR_TLS_CERT"] = os.environ["HYPERACTOR_TLS_KEY"] = identity
        os.environ["HYPERACTOR_TLS_CA"] = _in_memory(self.authority())
        reload_config_from_env()

    def greet(self, address: str, port: int) -> None:
        """Raises OSError unless a worker there has this key. Monarch would only time out."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.authority().decode())
        with socket.create_connection((address, port), _HANDSHAKE_SECONDS) as plain:
            context.wrap_socket(plain, server_hostname=address).close()

    def _certificate(self, name: str, key: Ed25519PrivateKey, use: x509.ExtensionType) -> bytes:
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (name, _AUTHORITY))
        # It is worth what the key is, and must not depend on the hosts' clocks.
        since, until = datetime.datetime(1971, 1, 1), datetime.datetime(9999, 1, 1)
        serial = x509.random_serial_number()
        draft = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, since, until)
        return draft.add_extension(use, critical=False).sign(self._key, None).public_bytes(_PEM)


def _private_pem(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _in_memory(content: bytes) -> str:
    """The path of a file that only this user can open, and that ends with this process."""
    descriptor = memory_file("tls", len(content))
    os.write(descriptor, content)
    return f"/proc/{os.getpid()}/fd/{descriptor}"
