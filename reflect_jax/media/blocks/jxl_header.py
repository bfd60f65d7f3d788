"""The one field of a JPEG XL image header that imagecodecs does not report."""

from reflect_jax.media.blocks.boxes import iterate_boxes

_SIGNATURE = b"\xff\x0a"
_MAX_HEADER_SIZE = 2048

type _Distribution = tuple[tuple[int, int], ...]
"""A variable-length integer's (offset, bit count) for each value of its 2-bit selector."""


class _BitReader:
    """Reads fields from the least significant bit of each byte."""

    def __init__(self, data: bytes) -> None:
        self._bits = int.from_bytes(data, "little")

    def read_bits(self, count: int = 1) -> int:
        self._bits, value = divmod(self._bits, 1 << count)
        return value

    def read_integer(self, distribution: _Distribution) -> int:
        offset, count = distribution[self.read_bits(2)]
        return offset + self.read_bits(count)

    def skip_integer(self, *bit_counts: int) -> None:
        self.read_bits(bit_counts[self.read_bits(2)])


def has_premultiplied_alpha(data: bytes) -> bool:
    """Whether the first extra channel is associated alpha. `data` is a codestream or a container."""
    start = 0
    if not data.startswith(_SIGNATURE):
        # A partial codestream box starts with its index.
        boxes = iterate_boxes(data)
        start = next((begin + 4 * (kind == b"jxlp") for kind, begin, _ in boxes if kind in (b"jxlc", b"jxlp")), 0)
    reader = _BitReader(data[start + len(_SIGNATURE) : start + _MAX_HEADER_SIZE])
    _skip_size(reader)
    if reader.read_bits():  # All fields have their defaults.
        return False
    if reader.read_bits():
        _skip_extra_fields(reader)
    _skip_bit_depth(reader)
    reader.read_bits()
    channel_count = reader.read_integer(((0, 0), (1, 0), (2, 4), (1, 12)))
    if not channel_count or reader.read_bits() or reader.read_bits(2):  # No channel, straight alpha, or another type.
        return False
    _skip_bit_depth(reader)
    reader.skip_integer(0, 0, 0, 3)  # The subsampling.
    reader.read_bits(8 * reader.read_integer(((0, 0), (0, 4), (16, 5), (48, 10))))  # The name.
    return bool(reader.read_bits())


def _skip_size(reader: _BitReader, *, is_preview: bool = False) -> None:
    """The height, the aspect ratio and, if that is 0, the width."""
    is_multiple_of_8 = reader.read_bits()
    for is_height in (True, False):
        if is_preview:
            reader.skip_integer(*((0, 0, 5, 9) if is_multiple_of_8 else (6, 8, 10, 12)))
        elif is_multiple_of_8:
            reader.read_bits(5)
        else:
            reader.skip_integer(9, 13, 18, 30)
        if is_height and reader.read_bits(3):
            return


def _skip_extra_fields(reader: _BitReader) -> None:
    """The orientation, and the optional intrinsic size, preview size and animation timing."""
    reader.read_bits(3)
    for is_preview in (False, True):
        if reader.read_bits():
            _skip_size(reader, is_preview=is_preview)
    if reader.read_bits():
        for bit_counts in ((0, 0, 10, 30), (0, 0, 8, 10), (0, 3, 16, 32)):
            reader.skip_integer(*bit_counts)
        reader.read_bits()


def _skip_bit_depth(reader: _BitReader) -> None:
    is_float = reader.read_bits()
    reader.skip_integer(0, 0, 0, 6)
    reader.read_bits(4 * is_float)
