"""Winner searches over many rows. Start at `dispatch.py`.

An *index* speeds up the search of one codebook, and gives the same winners and distances as `Codebook.find_nearest`.
Costs are estimates per row, in multiply-adds of a matrix product. They only select the fastest method.
"""
