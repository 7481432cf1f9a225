#!/usr/bin/env bash
# scripts/shaped-run puts ranks on separate hosts, passes on their status and refuses bad options.
set -euo pipefail

run=${top_srcdir:?}/scripts/shaped-run

refuses() { # refuses WORDS ARGUMENT...
    local output
    if output=$("$run" "${@:2}" 2>&1); then
        echo "shaped-run accepted ${*:2}"
        exit 1
    fi
    grep -F -- "$1" <<<"$output"
}
refuses "1 to 253 hosts" -H 0 true
refuses "such as 100mbit" -r fast true
refuses "takes milliseconds" -d 20ms true
refuses "-p needs a value" -p

if [[ ${MPI_KIND:-openmpi} != openmpi ]] || ! unshare --map-root-user --net --mount true; then
    echo "shaped-run needs Open MPI and network namespaces"
    exit 77
fi
[[ $("$run" -H 2 -p 2 -r 100mbit hostname | sort | xargs) == "node0 node0 node1 node1" ]]
refuses "bytes sent per host" -r none false
