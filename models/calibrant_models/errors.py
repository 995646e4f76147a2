"""The one error that the maths and the model folders raise on purpose."""


class InvalidInputError(ValueError):
    """Data, options or a model file that cannot be used. The message names the cause and a remedy."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
