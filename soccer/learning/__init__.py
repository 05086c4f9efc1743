"""Reinforcement learning: update rules, action selection, the training loop and its tasks."""
