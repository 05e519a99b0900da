"""A model's files, in three steps: download them, inspect them, and load the weights.

- `download` finds a model's files. `pull` runs a download on the cluster's nodes.
- `inspection` tells from the files what kind of model they hold.
- `weights` loads the weights into a transformers model.
"""
