"""GGUF, llama.cpp's format, which holds a whole model in one file or in a numbered set of files.

- `naming` tells from their names which files make up a variant.
- `header` reads what a file says of itself, and `served` refuses what is not supported. These
  three import no torch, as downloads use them.
- `tensors` and `blocks` read the values of the tensors.
- `config`, `tokenizer` and `weights` turn all that into what transformers would have loaded.
- `model` puts it together.
"""
