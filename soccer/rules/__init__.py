"""The rules as validated data: parameters, zones and presets. This package is not compiled."""

# Increment this if and only if the same settings and seed produce different results.
MODEL_VERSION = 3
