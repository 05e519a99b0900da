"""GGUF, llama.cpp's format, which holds a whole model in one file or in a numbered set of files.

- `naming` tells from their names which files make up a variant. It alone is used without torch.
- `header` reads what a file says of itself, and `blocks` the values of its tensors.
- `config`, `tokenizer` and `weights` turn those into what transformers would have loaded.
- `model` puts the three together.
"""
