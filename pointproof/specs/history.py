"""The loss and the accuracy by step, which an attack records if its `history` is set."""

from pydantic import BaseModel, ConfigDict


class History(BaseModel):
    """Three lists of equal length, for the attacked model. In an audit's cell, means over its shapes."""

    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True)

    steps: list[int]
    """How many steps had been taken: from 0 to all of them, in at most 250 intervals."""
    loss: list[float]
    """The cross-entropy of the label."""
    accuracy: list[float]
    """For one shape, 1 where the model predicted the label, else 0."""
