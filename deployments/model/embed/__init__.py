"""Models that embed or rank text."""
