"""Work that outlives its connection and its ingress: background responses and assistants' runs.

A job writes three things to the store, always in one transaction: its events, which clients read;
its journal, which holds the request and the deltas behind those events; and its usage. So another
ingress can replay the journal and go on, and no text or token is repeated or lost. Only the holder
of the job's lease can write.
"""
