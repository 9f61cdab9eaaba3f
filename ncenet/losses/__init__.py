"""Loss functions that give the same result on any number of ranks.

A loss takes tensors for this rank's images, and `rows`, which says how the global batch is divided between ranks. In a
method, pass `step.rows`; in a single process, `Rows.even(batch_size)`. In shapes, "own images" counts this rank's
images and "all images" those of the global batch.

Each loss returns a scalar. Its average over ranks is the loss of the global batch.
"""
