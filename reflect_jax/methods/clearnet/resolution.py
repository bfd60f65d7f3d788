"""ClearNet's input sizes. They are apart from the model, so that inference can use them without importing Flax."""

SIZE_MULTIPLE = 16
DEFAULT_PIXEL_COUNT = 384 * 288
