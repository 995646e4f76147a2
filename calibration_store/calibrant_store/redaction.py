"""Store URLs that are safe to print."""

import re


def redact(url: str) -> str:
    """`url` without its credentials and options, even where a password holds characters that it should have escaped."""
    if url.startswith("sqlite:///"):
        return url
    parts = re.fullmatch(r"([a-z+]+://)([^?]*@)?([^?@]*)(\?[^@]*)?", url)
    if parts is None:
        # With "?" before "@", either side of the "@" could be a password.
        return "***"
    scheme, credentials, address, _ = parts.groups()
    return f"{scheme}{'***@' if credentials else ''}{address}"
