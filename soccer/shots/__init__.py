"""Extract and read recorded shots, predict them with the engine, and fit presets to them."""
