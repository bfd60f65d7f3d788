"""Synthesizes the training examples of ClearNet on the device. `example` runs the stages of the other modules."""
