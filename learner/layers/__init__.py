"""The Keras layers that the algorithms' networks are made of."""
