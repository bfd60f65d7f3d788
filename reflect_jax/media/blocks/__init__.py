"""The metadata blocks that several file formats embed: EXIF, XMP, IPTC and ICC. Each works on bytes."""
