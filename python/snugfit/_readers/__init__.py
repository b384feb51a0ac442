"""Turns a user's file into a trace or a log's failures.

load      finds what a file is, from its content
formats   one reader for each kind of recording
logs      the out-of-memory messages in a job's log
run_file  one device's part of a recording; log_file is the same for a log
failure   what is known of one refused request
"""
