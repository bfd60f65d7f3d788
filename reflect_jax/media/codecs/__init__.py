"""One module for each file format. Each implements `common.Codec`."""
