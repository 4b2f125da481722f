"""Features that are fitted with a model, between its columns and its bins. `predict.deriving` applies them."""
