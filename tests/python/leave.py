"""Ends in the way that its argument names, with a context open and a request pending."""

import code
import sys

import gradsqueeze
import numpy
from mpi4py import MPI

way, world = sys.argv[1], MPI.COMM_WORLD
context = gradsqueeze.Context(world, "summary=on")
request = context.iallreduce_many({"pending": numpy.ones(1 << 22, numpy.float32)})
if way == "finalize":
    request.wait()
    MPI.Finalize()
elif way == "one-closes" and world.rank == 0:
    context.close()
elif way == "one-leaves" and world.rank == 0:
    try:
        context.allreduce("late", numpy.ones(1))
    except gradsqueeze.MismatchError as error:
        print("heard:", error)
elif way == "handled":  # as pytest does with an xfail, this leaves it in sys.last_value
    code.InteractiveInterpreter().runsource("1 / 0")
    try:
        raise KeyError
    except KeyError:
        if world.rank == 0:
            sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()
elif way == "one-raises":
    with context:
        if world.rank == 1:
            context.tensor_stats(
                "only here"
            )  # local, though its error is the library's
        world.barrier()
