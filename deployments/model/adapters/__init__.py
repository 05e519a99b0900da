"""LoRA adapters on a replica's model: from a PEFT folder to a slot of the runner.

settings.py  reads adapter_config.json, and refuses the variants that are not applied
reading.py   reads the tensors, and checks that each has a place in the model
base.py      tells whether the adapter was trained on another model
names.py     tells the same from two names on the Hub
loader.py    fetches an adapter, and puts it in a slot
pool.py      decides which adapters have the slots, and makes requests wait for one
"""
