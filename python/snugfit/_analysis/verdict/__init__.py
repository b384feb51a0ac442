"""Why a request failed, and whether snugfit would have met it.

verdict   the answer
cause     the cause, from the figures
of_trace  whether it would have fitted, by a replay
of_log    the same, as far as one moment's figures can say
advice    what to try, in the framework's own terms
savings   what each change to the job could save
"""
