"""Write to a store briefly, and look beneath it."""

import uuid
from concurrent.futures import ThreadPoolExecutor

from calibrant_store.blobs import chunk_names


def put(store, key, record=b"record", rows=b"rows", summary=None, token=None, **options):
    return store.put(key, record, rows, summary or {}, token=token or uuid.uuid4().hex, **options)


def race(task, count):
    """Run `task(0)`, ..., `task(count - 1)` at once, and return what each returned or raised."""
    with ThreadPoolExecutor(count) as threads:
        futures = [threads.submit(task, index) for index in range(count)]
    return [future.exception() or future.result() for future in futures]


def numbers(store, key):
    return [entry.version for entry in store.versions(key)]


def chunk_count(store):
    """How many chunks the database holds, whether or not a version refers to them."""
    backend = store.backend
    if hasattr(backend, "_path"):
        return backend._read("SELECT count(*) FROM chunks")[0]
    pattern = f"{backend._address.prefix}:*:chunk:*"
    return backend._link.call(lambda client: len(list(client.scan_iter(pattern, count=10_000))))


def staged_count(store):
    """How many chunks await a commit. On Redis, it is the count for the whole of database 0."""
    backend = store.backend
    if hasattr(backend, "_path"):
        return backend._read("SELECT count(*) FROM loose WHERE expires > 0")[0]
    return backend._link.call(lambda client: client.info("keyspace")["db0"]["expires"])


def overwrite(store, key, kind, name, value):
    """Replace a stored "head", "history" or "chunk" behind the store's back."""
    backend = store.backend
    if not hasattr(backend, "_path"):
        backend._link.call(lambda client: client.set(backend._key(key.model, f"{kind}:", name), value))
        return
    statement, where = {
        "head": ("UPDATE heads SET head = ? WHERE model = ? AND domain = ?", key),
        "history": ("UPDATE histories SET history = ? WHERE model = ? AND domain = ?", key),
        "chunk": ("UPDATE chunks SET data = ? WHERE name = ?", (name,)),
    }[kind]
    backend._read(statement, value, *where)


def corrupt_blob(store, key, version, part="record"):
    """Flip one bit of a version's record or rows."""
    name = next(chunk_names(getattr(store.load(key)[1].find(key, version), part)))
    chunk = store.backend.chunk(key, name)
    overwrite(store, key, "chunk", name, chunk[:-1] + bytes([chunk[-1] ^ 1]))


def replace_documents(store, key, revise):
    """Apply `revise` to the bytes of a domain's head and history."""
    overwrite(store, key, "head", key.domain, revise(store.backend.heads(key.model, [key.domain])[0]))
    overwrite(store, key, "history", key.domain, revise(store.backend.history(key)))
