"""The step on a batch, the loop over epochs, and the stages of a fit."""
