# shellcheck shell=bash
# Shared by the drop-in's test scripts. Source it.

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# shellcheck disable=SC2034
run=${top_builddir:?}/gsq-run here=${top_srcdir:?}/tests/dropin
output=

fail() {
    printf '%s\n' "$1" "---- output ----" "$output"
    exit 1
}

skip() {
    echo "skipped: $1"
    exit 77
}

# launch STATUS COMMAND...: keeps what it prints. STATUS is a number, or "fails".
launch() {
    local status=0
    output=$(timeout -k 5 "${launch_seconds:-100}" "${@:2}" 2>&1) || status=$?
    [[ $status == "$1" || ($1 == fails && $status != 0 && $status != 124) ]] ||
        fail "${*:2}: wanted status $1, got $status"
}

# job STATUS MPIRUN-ARGUMENT...
job() {
    launch "$1" "${MPIRUN:-mpirun}" "${@:2}"
}

# printed REGEX [TIMES]
printed() {
    local times
    times=$(grep -cE -- "$1" <<<"$output") || true
    [[ $times == "${2:-$times}" && ($# == 2 || $times != 0) ]] || fail "'$1' came $times times"
}

# A sanitized drop-in needs a program that was built the same way.
skip_if_sanitized() {
    [[ ${BUILD_CFLAGS:-} != *-fsanitize* ]] || skip "the build is sanitized"
}
