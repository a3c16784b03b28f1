"""Measuring speedup and efficiency, and setting them against the CREW and EREW models.

plan -> sweep (steps, trials, on a crew, with the built-in payoff) -> report (model)
     -> table, advice, plots
"""
