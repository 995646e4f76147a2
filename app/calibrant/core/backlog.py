"""The large answers that clients have yet to read."""

from calibrant.errors import UnavailableError
from calibrant.settings import Settings

# A socket's own buffer takes an answer up to this size.
LARGE_ANSWER = 2**20
# Room for eight of the largest answers in binary, or three as JSON.
_BYTES_PER_VALUE = 64


class Backlog:
    """A front adds a large answer's bytes to `held` until they have left, which takes as long as the client likes."""

    def __init__(self, settings: Settings) -> None:
        self._limit, self.held = _BYTES_PER_VALUE * settings.max_answer_values, 0

    def admit(self, body: bytes) -> None:
        if len(body) > LARGE_ANSWER and self.held >= self._limit:
            raise UnavailableError("overloaded", "too many large answers are still being read: retry after a moment")
