"""Tuning a noisy function: `minimize`, `maximize` and `Optimizer`, over the search rule."""
