"""URLs are only parsed here: nothing connects."""

from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrant_store import StoreError, open_store, redact
from calibrant_store.backends.redis.address import parse_address


def test_a_sentinel_url_is_taken_apart():
    address = parse_address("rediss+sentinel://me:p%40ss@one,[::1]:7,two.test:8/main/2?sentinel_password=a+b&prefix=x")
    assert address.hosts == [("one", 26379), ("::1", 7), ("two.test", 8)]
    assert (address.service, address.database, address.prefix, address.tls) == ("main", 2, "x", {"ssl": True})
    assert (address.username, address.password, address.sentinel_password) == ("me", "p@ss", "a+b")
    assert address.shown == "rediss+sentinel://***@one,[::1]:7,two.test:8/main/2"
    assert "p@ss" not in repr(address)


def test_a_bare_url_has_the_usual_defaults():
    address = parse_address("valkey://cache")
    assert (address.hosts, address.database, address.password, address.tls) == ([("cache", 6379)], 0, None, {})


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://", "must have the form"),
        ("redis://:SECRET@host:99999", "must have the form"),
        ("redis://:SECRET@one,two", "must have the form"),
        ("redis://me:12/SECRET@host", "percent-encoded"),
        ("redis://me:12#SECRET@host", "percent-encoded"),
        ("redis://me:12?SECRET@host", "unknown option"),
        ("redis+sentinel://:SECRET@host", "SERVICE"),
        ("redis+cluster://host/1", "must have the form"),
        ("redis://host?ssl_ca_certs=SECRET", "unknown option"),
        ("rediss://host?ssl_ca_certs=SECRET", "does not name a file"),
        ("redis://host?prefix={SECRET}", "letters, digits"),
    ],
)
def test_a_bad_redis_url_is_explained_and_not_repeated(url, cause):
    with pytest.raises(StoreError, match=cause) as caught:
        parse_address(url)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("url", ["", "store.db", "postgres://me:SECRET@host", "sqlite://a.db", "sqlite:///:memory:"])
def test_an_unknown_url_is_answered_with_a_good_one(url):
    with pytest.raises(StoreError, match="sqlite:///") as caught:
        open_store(url)
    assert "SECRET" not in str(caught.value)


@settings(derandomize=True, deadline=None)
@given(st.text("@:/?#&=%,[] x"))
def test_no_password_survives_redaction_and_any_survives_encoding(middle):
    password = f"SECRET{middle}SECRET"
    assert "SECRET" not in redact(f"redis://me:{password}@host/0")
    assert "SECRET" not in redact(f"redis+sentinel://host/main?sentinel_password={password}")
    assert parse_address(f"redis://me:{quote(password, safe='')}@host/0").password == password
