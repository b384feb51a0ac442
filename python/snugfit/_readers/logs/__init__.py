"""Reads the out-of-memory messages in a job's log, in one pass and in constant memory.

log         reads one, through these:
passages    skips the text that has no keyword
lines       takes the rest out of its wrappings, and says which rank wrote each line
transcript  cuts each rank's text into messages, by the starts that `wordings` lists
the others  read one framework's figures
"""
