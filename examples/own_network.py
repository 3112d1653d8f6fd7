"""An encoder of your own, here a residual block with layer normalisation.

python examples/own_network.py
greenroom train --env CartPole-v1 --encoder own_network:Residual     (from this folder)
"""

import keras

import greenroom


class Residual(keras.Layer):
    """Takes the scaled observation [N, ...], or for a nested one a dict of its parts by name."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.widen = keras.layers.Dense(width)
        self.block = keras.Sequential([keras.layers.LayerNormalization(), keras.layers.Dense(width, "relu")])

    def build(self, input_shape: tuple) -> None:
        self.widen.build(input_shape)
        self.block.build(self.widen.compute_output_shape(input_shape))

    def call(self, observation: keras.KerasTensor) -> keras.KerasTensor:
        features = self.widen(observation)
        return features + self.block(features)


if __name__ == "__main__":
    result = greenroom.train("CartPole-v1", encoder=Residual, hidden=[64], stop_at_return=475)
    print(f"Greedy return: {greenroom.evaluate(result.run_dir)['return_mean']:.0f}")
