"""Loading the two views of a stereo file."""

from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import Source, is_encoded, load_photo, read_file


def load_views(source: Source, *, side_by_side: bool = False) -> tuple[Photo, Photo | None]:
    """The photo, and its second view if it is a stereo MPO, a spatial HEIC or two views side by side."""
    if side_by_side:
        return _split_halves(load_photo(source))
    if not is_encoded(source):
        return load_photo(source), None
    views = read_file(source, with_second_view=True)
    return views[0], views[1] if len(views) > 1 else None


def _split_halves(photo: Photo) -> tuple[Photo, Photo]:
    half_width = photo.pixels.shape[1] // 2
    if half_width == 0:
        raise ValueError("an image of width 1 cannot hold two views side by side")
    return Photo(photo.pixels[:, :half_width], photo.metadata), Photo(photo.pixels[:, -half_width:], photo.metadata)
