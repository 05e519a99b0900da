"""From a request to token ids.

admission.py      checks a request against the model's limits, and fills in its defaults
encoder.py        turns a text or a chat into token ids, and truncates it
oversize.py       recognizes a prompt that is far too long, without tokenizing all of it
windows.py        tokenizes a long text in pieces
chat_template.py  renders a chat with the model's template
traits.py         finds out which conversations that template accepts
history.py        rewrites a conversation into one that the template accepts
message_shapes.py gives earlier calls and reasoning the form that the template expects
plain_tools.py    simplifies tools whose schemas the template fails on
infilling.py      encodes the code before and after a gap, for completions with a suffix
images.py         decodes a chat's images
tool_images.py    shows the images in tools' results to the model, or puts notes in their place
tokenizing.py     answers /tokenize and /detokenize
"""
