import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.errors import UsageError
from rl.scoring.remote.access import carries_token, require_safe_binding

TOKEN = "a-token-for-tests"


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


@pytest.mark.parametrize(
    ("host", "is_private"),
    [
        ("127.0.0.1", True),
        ("::1", True),
        ("localhost", True),
        ("0.0.0.0", False),
        ("::", False),
        ("", False),
        ("192.0.2.7", False),
        ("localhost.example.org", False),
    ],
)
def test_only_loopback_goes_without_a_token(host, is_private):
    require_safe_binding(host, TOKEN)
    if is_private:
        require_safe_binding(host, None)
    else:
        with pytest.raises(UsageError, match="set KERNELSMITH_TOKEN"):
            require_safe_binding(host, None)


@pytest.mark.parametrize("token", ["", "short", "has/a/slash/in/it/and/is/long", TOKEN + "\n"])
def test_weak_or_unusable_token_is_refused(token):
    with pytest.raises(UsageError, match="16 or more characters"):
        require_safe_binding("127.0.0.1", token)


@pytest.mark.parametrize("header", [f"Bearer {TOKEN}", f"bearer {TOKEN}", basic(f"me:{TOKEN}")])
def test_token_is_accepted_as_bearer_or_password(header):
    assert carries_token(header, TOKEN)


@given(st.sampled_from(["Bearer {}".format, "Basic {}".format, basic, str]), st.text())
def test_nothing_else_is_accepted(spell, text):
    assert not carries_token(spell(text), TOKEN)
    assert not carries_token(f"Bearer {TOKEN}x{text}", TOKEN)
