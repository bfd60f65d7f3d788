"""The bodies of the page's requests.

The server stores no settings. A preview and a download each carry a complete `Edit`, so they cannot diverge.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from reflect_jax.methods.registry import DEFAULT_METHOD

type Coordinate = Annotated[float, Field(ge=-10, le=10)]


class Inputs(BaseModel, frozen=True):
    """Everything that inference depends on. The IDs identify uploads."""

    photo_id: str
    view_ids: tuple[str, ...] = ()
    method: str = DEFAULT_METHOD
    swap_layers: bool = False
    side_by_side: bool = False
    time: float | None = None
    """For a clip, the time of the frame in seconds. None selects a sharp frame."""


class Stroke(BaseModel, frozen=True):
    """A brush stroke. `points` are fractions of the width and height, and `diameter` of the shorter edge."""

    mode: Literal["remove", "keep"]
    diameter: float = Field(gt=0, le=1)
    points: tuple[tuple[Coordinate, Coordinate], ...] = Field(min_length=1)


class Edit(BaseModel, frozen=True):
    """Everything that the output pixels depend on. At strength 0, the transmission is the photo itself."""

    inputs: Inputs
    strength: float = 1.0
    strokes: tuple[Stroke, ...] = ()
    layer: Literal["transmission", "reflection"] = "transmission"


class PairingRequest(BaseModel):
    photo_id: str
    clip_id: str


class AnalysisRequest(BaseModel):
    inputs: Inputs
    is_selected: bool = False
    """Whether to keep the decoded photo in memory, because a preview request follows."""


class PreviewRequest(BaseModel):
    edit: Edit
    region: tuple[int, int, int, int] | None = None
    """(left, top, right, bottom) at full resolution. None requests the whole photo, downsampled."""


class ExportRequest(BaseModel):
    edit: Edit
    suffix: str
    strip_metadata: bool = False


class ArchiveRequest(BaseModel):
    download_ids: list[str]
