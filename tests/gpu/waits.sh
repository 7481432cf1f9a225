#!/usr/bin/env bash
# The tests of streams can fail: they do when the wait for the caller's stream, or for the library's
# own, is taken away.
set -euo pipefail

for removed in caller private; do
    if output=$(MOCK_CUDA_NO_WAITS=$removed "${MPIRUN:-mpirun}" -np 2 tests/gpu/streams_mpi 2>&1); then
        echo "the tests passed without the wait for the $removed stream"
        exit 1
    fi
    grep "differs from the host's" <<<"$output"
done
