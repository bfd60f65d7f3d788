"""Reading and writing photo files: pixels, metadata, stereo containers and directory listings."""
