"""Analysis of players: best responses, exploitability, parameter search and the equilibrium."""
