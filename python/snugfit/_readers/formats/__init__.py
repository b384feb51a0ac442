"""One module for each format of recording, which `registry` lists, and what they share.

format     what such a module defines
source     a file's bytes or text
table      the rows of a CSV file
history    makes a trace of allocations and frees by address; lifetimes does so of intervals
frames     Python stacks
unread     files that are only named, in a refusal
"""
