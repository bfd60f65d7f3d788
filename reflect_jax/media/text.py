"""PNG text chunks and JPEG comments, and their translation for formats that have neither."""

import zlib
from dataclasses import replace

from reflect_jax.media.blocks import xmp
from reflect_jax.media.metadata import Metadata

COMMENT_MARKER = 0xFE
COMMENT_KEYWORD = "Comment"
MAX_CHUNK_SIZE = 64 * 2**20
"""The limit on a decompressed PNG chunk, and on all text of one file."""


def decompress_chunk(data: bytes, max_size: int = MAX_CHUNK_SIZE) -> bytes:
    """Inflates `data`. Raises `ValueError` past `max_size` bytes."""
    content = zlib.decompressobj().decompress(data, max_size + 1)
    if len(content) > max_size:
        raise ValueError(f"its metadata is above the limit of {MAX_CHUNK_SIZE // 2**20} MiB")
    return content


def parse_text_chunk(chunk_type: bytes, payload: bytes, max_size: int = MAX_CHUNK_SIZE) -> tuple[str, bytes]:
    """The keyword and the uncompressed text of a tEXt, zTXt or iTXt chunk."""
    keyword, _, text = payload.partition(b"\0")
    if chunk_type == b"zTXt":
        text = decompress_chunk(text[1:], max_size)
    elif chunk_type == b"iTXt":
        is_compressed, text = text[:1] == b"\1", text[2:].split(b"\0", 2)[-1]
        text = decompress_chunk(text, max_size) if is_compressed else text
    return keyword.decode("latin-1"), text


def create_text_chunk(keyword: str, text: bytes) -> tuple[bytes, bytes]:
    """An uncompressed iTXt chunk of UTF-8 `text`."""
    return b"iTXt", keyword.encode("latin-1") + bytes(5) + text


def get_comments(metadata: Metadata) -> list[str]:
    """The text of a JPEG's comment segments."""
    return [_decode_text(payload) for marker, payload in metadata.jpeg_segments if marker == COMMENT_MARKER]


def move_text_to_xmp(metadata: Metadata, *, keep_comments: bool = False) -> tuple[Metadata, list[str]]:
    """Copies PNG text into XMP, and JPEG comments too unless `keep_comments` is set. Also returns what was dropped."""
    chunks = (parse_text_chunk(*chunk) for chunk in metadata.png_text_chunks)
    entries = [(keyword, _decode_text(text)) for keyword, text in chunks]
    if not keep_comments:
        entries += [(COMMENT_KEYWORD, comment) for comment in get_comments(metadata)]
    if not entries:
        return metadata, []
    packet = xmp.add_text(metadata.xmp, entries)
    return (metadata, ["text comments"]) if packet is None else (replace(metadata, xmp=packet), [])


def _decode_text(text: bytes) -> str:
    """tEXt is specified as Latin-1 and a JPEG comment has no encoding, but many programs write UTF-8 to both."""
    try:
        return text.rstrip(b"\0").decode()
    except UnicodeDecodeError:
        return text.rstrip(b"\0").decode("latin-1")
