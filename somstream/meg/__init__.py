"""The MEG stream: from sample blocks to classified trials.

`pipeline` parses `messages` and passes their samples to `epochs`, which filters them and cuts trials at the events.
`classification` then predicts each trial and learns from it.
"""
