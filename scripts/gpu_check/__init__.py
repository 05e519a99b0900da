"""The code of scripts/gpu-check. A check is a function that yields its report, or raises.

plan.py       lists the checks, the most important first
schedule.py   runs them within the time limit
workers.py    the processes that they run in
setting.py    the device, and the sizes of the work on it
models.py     random models, and runners for them
decoding.py   compares an engine's replies with transformers
tiny.py       checks of tiny models in float32
timing.py     checks and measures models of real sizes
baselines.py  measures transformers
sampling.py   checks and measures the sampler's kernels
ranks.py      checks and measures a model on two ranks
"""
