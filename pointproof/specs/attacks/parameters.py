"""Parameter types that several attacks share."""

from typing import Annotated

from pydantic import Field

Steps = Annotated[int, Field(ge=1, le=100_000, description="Gradient steps in each run.")]
Restarts = Annotated[int, Field(ge=1, le=100, description="Optimization runs, each from the clean cloud.")]
LearningRate = Annotated[float, Field(gt=0, le=10, description="Adam's learning rate, on the unit sphere.")]
Kappa = Annotated[float, Field(ge=0, le=1e6, description="The logit margin past which the loss is flat.")]
