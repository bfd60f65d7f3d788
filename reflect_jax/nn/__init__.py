"""Layers and pretrained networks that more than one method uses."""
