"""`fit`, `load` and the fitted model: the only place that joins the other parts."""

from credal_jax.model.fitting import fit
from credal_jax.model.model import Model, load
from credal_jax.model.predictions import Prediction, Predictions, SlotPrediction
from credal_jax.model.queues import Queue

__all__ = ["Model", "Prediction", "Predictions", "Queue", "SlotPrediction", "fit", "load"]
