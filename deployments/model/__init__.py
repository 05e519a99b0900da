"""The model replica: loading, prompts and text around the engine."""
