"""The configurable parameters of the synthesis."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

FIELD_NAMES = {
    "two_view_share": "multi_view_probability",
    "clean_share": "reflection_free_probability",
    "shadow_share": "shadow_probability",
    "dark_share": "darkening_probability",
    "distant_share": "distant_reflection_probability",
    "rival_share": "strong_reflection_probability",
    "echoes": "augmentation_repeats",
}
"""The field for each key of `config.synthesis` that has another name."""


@dataclass(frozen=True, kw_only=True)
class SynthesisConfig:
    """Probabilities are per synthetic example. A stage with probability zero is not traced."""

    multi_view_probability: float = 0
    reflection_free_probability: float = 0
    shadow_probability: float = 0
    darkening_probability: float = 0
    distant_reflection_probability: float = 0
    strong_reflection_probability: float = 0
    pane_probability: float = 0
    light_probability: float = 0
    grayscale_probability: float = 0
    """Unlike the others, it applies to real pairs too."""
    augmentation_repeats: int = 0
    """The number of additional single-view examples from each set of crops (data echoing)."""

    @classmethod
    def from_config(cls, synthesis: Mapping[str, Any]) -> Self:
        """Reads the keys of `config.synthesis`."""
        values = {FIELD_NAMES.get(key, key): value for key, value in synthesis.items()}
        if unknown_keys := values.keys() - {field.name for field in fields(cls)}:
            raise ValueError(f"config.synthesis has unknown keys: {', '.join(sorted(unknown_keys))}")
        return cls(**values)
