"""Runs Whisper: windows of audio in, token ids out, with all clients' windows in one batch."""
