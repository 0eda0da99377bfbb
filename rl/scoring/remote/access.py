"""Who may use the server. It runs the code that it is sent, so this is as good as a login."""

import base64
import hmac
import ipaddress
import re
from urllib.parse import urlsplit

from rl.errors import UsageError

TOKEN_VARIABLE = "KERNELSMITH_TOKEN"
# OpenEnv's client can carry a token only in its URL, so it must need no escaping there.
_TOKEN = re.compile(r"[A-Za-z0-9._~-]{16,}")
_HOW_TO_MAKE_ONE = 'python -c "import secrets; print(secrets.token_urlsafe())" makes one.'


def require_safe_binding(host: str, token: str | None) -> None:
    if token is None and not _is_loopback(host):
        raise UsageError(
            f'other machines can reach "{host}", so set {TOKEN_VARIABLE}. {_HOW_TO_MAKE_ONE}'
        )
    require_valid_token(token)


def require_private_way(url: str, trusted_network: bool, secret: str = TOKEN_VARIABLE) -> None:
    """Before the token or key that `secret` names is sent there."""
    place = urlsplit(url)
    if place.scheme != "https" and not (trusted_network or _is_loopback(place.hostname or "")):
        raise UsageError(
            f"{secret} would cross the network to {without_login(url)} in clear. Reach the "
            "server through an SSH tunnel or by https://, or set cluster.trusted_network = true."
        )


def require_valid_token(token: str | None) -> None:
    if token is not None and not _TOKEN.fullmatch(token):
        raise UsageError(
            f"{TOKEN_VARIABLE} needs 16 or more characters, each a letter, a digit or one of "
            f'"._~-". {_HOW_TO_MAKE_ONE}'
        )


def carries_token(authorization: str, token: str) -> bool:
    """Whether an Authorization header has the token, as a bearer token or a Basic password."""
    scheme, _, credentials = authorization.partition(" ")
    offered = credentials.encode(errors="replace")
    if scheme.lower() == "basic":
        try:
            offered = base64.b64decode(offered, validate=True).partition(b":")[2]
        except ValueError:
            return False
    elif scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(offered, token.encode())


def without_login(url: str) -> str:
    """For messages, which end up in logs and reports."""
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
