"""The baseline of Table I (2002): backpropagation with momentum, one pattern a step."""

import numba
import numpy as np

MOMENTUM = 0.9


@numba.njit
def _forward(weights, sizes, pattern, outputs):
    outputs[0, : sizes[0]] = pattern
    for layer in range(len(sizes) - 1):
        for unit in range(sizes[layer + 1]):
            total = weights[layer, unit, -1]
            for i in range(sizes[layer]):
                total += weights[layer, unit, i] * outputs[layer, i]
            outputs[layer + 1, unit] = 1 / (1 + np.exp(-total))
    return outputs[-1, 0]


@numba.njit
def train(patterns, labels, sizes, rate, noise, steps, rng):
    """Train logistic units on squared error, and return the error against the clean labels."""
    layers, width = len(sizes) - 1, sizes.max()
    weights = rng.uniform(-0.5, 0.5, (layers, width, width + 1))  # the last is the threshold
    velocity = np.zeros_like(weights)
    outputs, blame = np.ones((layers + 1, width + 1)), np.zeros((layers + 1, width + 1))
    for _ in range(steps):
        row = int(rng.random() * len(labels))
        target = labels[row] ^ (rng.random() < noise)
        blame[:] = 0
        blame[-1, 0] = target - _forward(weights, sizes, patterns[row], outputs)
        for layer in range(layers - 1, -1, -1):
            for unit in range(sizes[layer + 1]):
                output = outputs[layer + 1, unit]
                delta = blame[layer + 1, unit] * output * (1 - output)
                for i in range(-1, sizes[layer]):
                    blame[layer, i] += delta * weights[layer, unit, i]
                    velocity[layer, unit, i] *= MOMENTUM
                    velocity[layer, unit, i] += rate * delta * outputs[layer, i]
                    weights[layer, unit, i] += velocity[layer, unit, i]
    wrong = 0
    for row in range(len(labels)):
        wrong += (_forward(weights, sizes, patterns[row], outputs) > 0.5) != labels[row]
    return wrong / len(labels)
