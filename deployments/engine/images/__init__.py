"""Images on the fused runner.

transformers' vision tower turns each image, or each tile of one, into rows of features. Those rows
take the place of the embeddings of the image's placeholder tokens, in an ordinary batch.

    prompt.py   where a prompt's images are, and what they change in a batch
    tower.py    divides a processor's output into pieces, and encodes one piece
    encoder.py  encodes pieces beside the steps, just ahead of need, and remembers the results
"""
