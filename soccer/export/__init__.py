"""Policies as C headers, for programs that run without this package."""
