"""Which work goes to the GPU."""

import logging
import re
from dataclasses import dataclass
from typing import Self

import torch

from calibrant.errors import InvalidRequestError

log = logging.getLogger(__name__)

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Devices:
    """With `forced`, everything runs on `gpu`. Otherwise only work that is large enough to repay the transfers."""

    gpu: torch.device | None
    forced: bool = False

    @classmethod
    def named(cls, name: str) -> Self:
        if name in ("auto", "cpu"):
            return cls(torch.device("cuda", 0) if name == "auto" and _gpu_works() else None)
        match = re.fullmatch(r"cuda(?::([0-9]{1,3}))?", name)
        if match is None:
            raise InvalidRequestError("invalid_device", f"device {name!r} is not auto, cpu, cuda or cuda:N")
        index, count = int(match[1] or 0), torch.cuda.device_count()
        if index >= count:
            raise InvalidRequestError(
                "missing_device",
                f"there is no device {name}: torch {torch.__version__} sees {count} CUDA devices; use auto or cpu",
            )
        return cls(torch.device("cuda", index), forced=True)

    def choose(self, pays: bool) -> torch.device | None:
        """The GPU, or None for the CPU."""
        return self.gpu if pays or self.forced else None


def _gpu_works() -> bool:
    """A card can be present yet unusable, such as when another job has filled it."""
    if not torch.cuda.is_available():
        return False
    try:
        torch.ones(1, device="cuda:0").item()
    except RuntimeError as error:
        log.warning("the GPU cannot be used, so everything runs on the CPU", extra={"cause": str(error)})
        return False
    return True
