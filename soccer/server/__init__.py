"""Matches in rcssserver, the RoboCup 2D simulator. The entry point is `match.play_in_server`."""
