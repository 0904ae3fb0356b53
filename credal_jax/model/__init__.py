"""`fit`, `load` and the fitted model: the only place that joins the other parts."""
