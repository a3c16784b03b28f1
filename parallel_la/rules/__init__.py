"""The learning rules, one to a file. None knows anything of processes.

Equation numbers are those of Thathachar and Sastry, "Varieties of Learning Automata: An Overview"
(2002), unless they are marked 1998: Thathachar and Arvind, "Parallel Algorithms for Modules of
Learning Automata". Throughout, n is the module size, b the rate and β a payoff.
"""
