"""Runs batches: checks a file's lines, and answers each through the route that it names.

One ingress holds a batch's lease. About once a second it stores the new results, their bill and the
batch's progress in one transaction. So whoever adopts the batch runs just the lines that have no
stored result, and no line is answered or billed twice.
"""
