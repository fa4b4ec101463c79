"""Size limits for input files."""

from pydantic import BaseModel, ConfigDict, Field

from pointproof.errors import LimitError

_GIB = 2**30


class Limits(BaseModel):
    """Declared sizes are checked against these before any memory is allocated for them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_shape_bytes: int = Field(default=_GIB, gt=0, description="bytes for one shape")
    max_points: int = Field(default=20_000_000, gt=0, description="points or vertices")
    max_triangles: int = Field(default=10_000_000, gt=0, description="triangles")
    max_columns: int = Field(default=256, gt=0, description="values a point")
    max_dataset_bytes: int = Field(default=8 * _GIB, gt=0, description="bytes for one data set")
    max_unpacked_bytes: int = Field(default=32 * _GIB, gt=0, description="bytes unpacked")
    max_dataset_entries: int = Field(default=500_000, gt=0, description="files or shapes")
    max_frames: int = Field(default=1000, gt=0, description="frames in one sequence")

    def check(self, **amounts: int) -> None:
        """Raise LimitError for an amount past the limit of that name: `check(max_points=n)`."""
        for name, amount in amounts.items():
            limit = getattr(self, name)
            if amount > limit:
                unit = type(self).model_fields[name].description
                raise LimitError(
                    f"{amount:,} {unit} is past the limit of {limit:,}. "
                    f"Use a smaller input, or raise the limit `{name}`."
                )


DEFAULT_LIMITS = Limits()
