"""vLLM's routes for turning text into tokens and back."""
