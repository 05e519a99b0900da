"""Loading, unloading and scaling models."""
