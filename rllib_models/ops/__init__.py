"""Torch operations that skip redundant work on a CPU. None of them knows any architecture.

A batch of grids holds few distinct patches. `patches` lists each once, as a row of a table, so a
layer that treats rows one by one runs on the table and not on the batch. `sums` and `pooling` read
the table back. Given no table, the functions in `tokens` work on the whole batch in plain torch.
"""
