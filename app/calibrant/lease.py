"""How long a replica trusts what it read of a domain, and so how long a write waits before it is acknowledged."""

LEASE = 0.1
# The event loop's timers count whole milliseconds, and may fire up to one early.
OUTLAST_LEASE = LEASE + 0.002
