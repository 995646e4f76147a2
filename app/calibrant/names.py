"""Which texts may name a model or a domain."""

import re

from calibrant.errors import InvalidRequestError

_MODEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_LONGEST_DOMAIN = 200


def is_model_name(name: str) -> bool:
    return _MODEL.fullmatch(name) is not None


def check_model_name(name: str) -> str:
    """A model's name is also its folder's, so it is kept to characters that cannot leave the models folder."""
    if not is_model_name(name):
        raise InvalidRequestError(
            "invalid_name",
            f"model {quoted(name)} is not a legal name: use 1 to 100 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit",
        )
    return name


def check_domain_name(name: str) -> str:
    """A domain's name may be any text that survives as one segment of a URL path."""
    if not 0 < len(name) <= _LONGEST_DOMAIN or not name.isprintable() or "/" in name or name in (".", ".."):
        raise InvalidRequestError(
            "invalid_name",
            f"domain {quoted(name)} is not a legal name: use 1 to {_LONGEST_DOMAIN} printable characters "
            "without '/', other than '.' and '..'",
        )
    return name


def quoted(text: str) -> str:
    """A user's text for a message: on one line, and short."""
    return repr(text if len(text) <= 80 else text[:77] + "...")
