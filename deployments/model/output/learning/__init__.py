"""Learns how a model writes its turns, from the way its chat template renders sample turns.

probes.py  renders the samples
texts.py   compares rendered texts, without cutting through a marker
turns.py   finds the markup of the reasoning, of the answer and of a turn's end
calls.py   finds the markup of tool calls
check.py   tries a format's parser and grammar on calls that the template wrote
"""
