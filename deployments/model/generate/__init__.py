"""The service for models that generate text."""
