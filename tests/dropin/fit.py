"""A least-squares fit with mpi4py and numpy that knows nothing of gradsqueeze."""

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD.Dup()
random = np.random.default_rng(comm.rank + 1)
target = np.random.default_rng(0).normal(size=(80, 64)).astype(np.float32)
weights = np.zeros_like(target)

for step in range(200):
    x = random.normal(size=(32, 80)).astype(np.float32)
    gradient = x.T @ (x @ (weights - target)) / len(x)
    if step % 2:
        comm.Iallreduce(MPI.IN_PLACE, gradient).Wait()
    else:
        comm.Allreduce(gradient.copy(), gradient)
    weights -= 0.04 * gradient / comm.size

# Over other seeds, onebit ends at 0.009 to 0.013, and the exact sum at 0.0004.
assert np.linalg.norm(weights - target) < 0.02 * np.linalg.norm(target)
total = np.empty_like(weights)
comm.Allreduce(weights, total)
assert np.array_equal(total, 2 * weights)
