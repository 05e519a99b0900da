"""A model's files, in three steps: download them, inspect them, and load the weights.

1. `download` finds a model's files, in a local folder or through `hub` and `hub_cache`. `pull`
   runs a download on the cluster's nodes, and `selection` and `files` say which files to take.
2. `inspection` tells what kind of model the files hold, and `tensors` what the weight files hold.
3. `described` reads the weights as a program of our own description, and `vision` loads the part
   that encodes images. `weights` loads a transformers model instead. Each refuses a checkpoint that
   does not match its model, and `unused` lists the tensors that a model can safely do without.
   `quantized/` reads the matrices of quantized checkpoints, and `processors` loads what prepares
   images for the model.

`stored` offers a model in a folder and one in a GGUF file (`gguf/`) through one interface.

`preview` is what `download` finds when it leaves the weights on the Hub, and `previewed` offers
that through the same interface, for `rayloom check`.
"""
