"""Defining an experiment, running it into a result directory, and reading its results."""
