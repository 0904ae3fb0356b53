"""The models that `fit` can train. No other package tells one preset from another."""

from collections.abc import Mapping

from credal_jax.presets.attention import Attention
from credal_jax.presets.base import Preset
from credal_jax.presets.default import Default, KernelOnly
from credal_jax.presets.external import BareExternal, External
from credal_jax.presets.paper import Paper
from credal_jax.presets.tuned import Tuned

# By the name that a saved model records. `config.PRESETS` lists those that a user can ask for.
BY_NAME: Mapping[str, type[Preset]] = {
    preset.name: preset
    for preset in (Default, KernelOnly, Attention, Paper, Tuned, External, BareExternal)
}
