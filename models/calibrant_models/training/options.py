"""What a user may choose about training."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

# Called with the share of the work that is done, from 0 to 1.
Progress = Callable[[float], None]


class TrainingOptions(BaseModel):
    """The options of `calibrant train`, whose help describes them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: int = Field(default=0, ge=0, lt=2**63)
    steps: int | None = Field(default=None, ge=1)
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(default=(128,) * 3, min_length=1, max_length=16)
    skip: Literal["auto", "off", "linear", "cubic"] = "auto"
    targets: Literal["standardized", "zca", "anchored"] = "standardized"
    epsilon: float = Field(default=1e-3, gt=0, le=100)
    whiten_layers: bool = False
    min_fidelity: float | None = Field(default=None, ge=0, le=1)


DEFAULTS = TrainingOptions()
