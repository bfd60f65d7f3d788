"""ClearNet, the default method. docs/training.md has the commands, and docs/model_card.md the scores.

    python -m reflect_jax.main --config=configs/clearnet.py --workdir=runs/clearnet --config.data.photos=DIR

(none)     For a GPU or TPU: a wider model than the bundled one, from the pretrained encoders. It has no score yet.
:cpu       Continues training the bundled weights on a CPU.
:finetune  Fine-tunes the bundled weights on your own `data.pairs`.
:small     A narrower model from the pretrained encoders, for a CPU.
:tiny      A smoke test on the bundled samples. No download.
"""

from ml_collections import ConfigDict

from reflect_jax.methods.settings import ON_CPU, ON_SAMPLES, base_config, variant_of

CPU = ON_CPU | {"batch_size": 8, "synthesis.echoes": 0, "average_decay": 0.99}
FROM_BUNDLED = CPU | {"start_from": "shipped", "data.size": 160, "data.short_sides": (160, 352)}
FROM_BUNDLED |= {"model.widths": (48, 64, 128, 256)}
# In a short run the gate's logits stay low, and the network cannot learn to distinguish shadows from reflections.
SHORT_RUN = {"model.caution": 0.0, "synthesis.shadow_share": 0.0}
VARIANTS = {
    "cpu": FROM_BUNDLED
    | {"steps": 1000, "validate_every": 500, "validation_examples": 120, "average_decay": 0.996}
    | {"data.size": 224, "data.short_sides": (224, 352), "data.captured_share": 0.35, "loss.presence": 0.04}
    | {"synthesis.clean_share": 0.22, "synthesis.two_view_share": 0.25, "synthesis.shadow_share": 0.25}
    | {"synthesis.grayscale_probability": 0.4, "optimiser.warmup_steps": 50}
    | {"optimiser.muon_rate": 6e-4, "optimiser.adam_rate": 1e-4, "optimiser.encoder_rate": 0.0},
    "finetune": FROM_BUNDLED
    | {"steps": 300, "data.captured_share": 0.7}
    | {"optimiser.muon_rate": 1e-3, "optimiser.adam_rate": 2e-4, "optimiser.encoder_rate": 1e-5},
    "small": CPU
    | SHORT_RUN
    | {"steps": 700, "data.size": 160, "data.short_sides": (200, 560)}
    | {"model.widths": (16, 32, 64, 128), "model.context_blocks": 4, "model.attention_blocks": 2},
    "tiny": ON_SAMPLES
    | SHORT_RUN
    | {"start_from": "random", "model.widths": (8, 8, 8, 16), "model.encoder_widths": (4, 4, 4)}
    | {"model.attention_blocks": 1, "model.context_blocks": 0, "synthesis.echoes": 0},
}


def get_config(variant: str = "") -> ConfigDict:
    config = base_config("clearnet")
    config.steps, config.batch_size = 30_000, 16
    config.log_every, config.checkpoint_every = 100, 4000
    config.validate_every, config.validation_examples = 2000, 256
    config.data.short_sides = 256, 448
    config.data.captured_share, config.data.stereo_share = 0.35, 0.05
    config.start_from = "imagenet"  # Or "random", "shipped", a weight file or a workdir.
    config.model = {"widths": (64, 96, 160, 256), "encoder_widths": (64, 128, 256)}
    config.model.context_blocks, config.model.attention_blocks = 8, 4
    # The inference resolution, in pixels. Its shorter edge should lie well within `data.short_sides`.
    config.model.working_pixels = 384 * 288
    # The gate logit below which the correction is attenuated. Raising it preserves reflection-free photos, and
    # leaves more faint reflections.
    config.model.caution = 3.0
    # Probabilities per synthetic example: two to five views, no reflection, and cast shadows.
    config.synthesis = {"two_view_share": 0.5, "clean_share": 0.14, "shadow_share": 0.2}
    # A darkened transmission, and a small, in-focus reflection. Both are common in real pairs.
    config.synthesis.dark_share, config.synthesis.distant_share = 0.3, 0.45
    # A reflection that is limited to straight-edged panes, and one that shows ceiling lights.
    config.synthesis.pane_probability, config.synthesis.light_probability = 0.16, 0.1
    # A black-and-white example, synthetic or real.
    config.synthesis.grayscale_probability = 0.15
    # Additional single-view examples from each set of crops (data echoing). `batch_size` does not count them.
    config.synthesis.echoes = 5
    # The weights of the RMSE, the zero-mean RMSE, the multiscale gradient loss and the gate's cross-entropy.
    config.loss = {"pixels": 1.0, "shape": 1.0, "edges": 4.0, "presence": 0.02}
    # An encoder_rate of zero freezes both encoders, and saves their backward pass.
    config.optimiser = {"muon_rate": 5e-3, "adam_rate": 5e-4, "encoder_rate": 3e-5, "weight_decay": 0.03}
    config.optimiser.warmup_steps, config.optimiser.decay_share = 300, 0.7
    config.average_decay = 0.999  # Of the exponential moving average that is validated and exported.
    return variant_of(config, VARIANTS, variant)
