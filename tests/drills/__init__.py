"""Measurements that are too slow or too noisy to be tests. Run them with scripts/drill."""
