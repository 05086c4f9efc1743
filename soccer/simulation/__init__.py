"""Resolving settings, and playing fixed players: evaluation, replays and policy maps."""
