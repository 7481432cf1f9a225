#!/usr/bin/env bash
# gsq-run, and the ways that a job can be started wrongly.
set -euo pipefail
# shellcheck source=tests/dropin/common.sh
source "${top_srcdir:?}/tests/dropin/common.sh"
tiny=$top_builddir/tests/dropin/tiny
library=$top_builddir/.libs/libgradsqueeze-mpi.so

output=$(nm -D --defined-only "$library" | awk '{ print $3 }')
printed '^gsq_' 1

launch 0 "$run" --help
printed '^Usage: .*gsq-run'
launch 125 "$run"
launch 125 "$run" --no-such-flag true
launch 127 "$run" -o int8 ./no-such-program
printed "'./no-such-program'"
launch 126 "$run" "$here/tiny.c"

launch 127 "$run" $'red\e[31m\nline'
printed "'red.u001b.31m.u000aline'"

# shellcheck disable=SC2016
if [[ ${BUILD_CFLAGS:-} != *-fsanitize* ]]; then
    launch 7 "$run" sh -c 'printf "[%s]" "$@"; exit 7' sh -o 'a b' ''
    printed '^\[-o\]\[a b\]\[\]$'
    launch 143 "$run" sh -c 'kill -TERM $$'
    LD_PRELOAD=libm.so.6 launch 0 "$run" printenv LD_PRELOAD
    printed '^libm.so.6:/.*/libgradsqueeze-mpi.so'

    # One line if no process calls MPI, and none from those that a script starts or forks.
    launch 0 "$run" bash -c '(:); bash -c :; :'
    printed . 1
    printed 'no call to MPI_Init'
    job 0 -np 2 "$run" bash -c 'exit 0'
    printed 'no call to MPI_Init' 1
    job 0 -np 2 "$run" bash -c 'bash -c "exec 100<&-; $0"; :' "$tiny"
    printed 'Compressed 1 calls'
    printed 'no call' 0
    # A file that has taken the number of the drop-in's own is left alone.
    echo kept >"$work/file"
    job 0 -np 2 "$run" bash -c 'exec 100<&-; exec 100<>"$1"; "$0"; :' "$tiny" "$work/file"
    [[ $(<"$work/file") == kept ]]

    if echo 'int main(void) { return 0; }' | "${BUILD_CC:-cc}" -static -x c - -o "$work/static"; then
        PATH=$work:$PATH launch 0 "$run" static
        printed 'warning: the program is linked statically'
        head -c 200 "$work/static" >"$work/cut" && chmod +x "$work/cut"
        # sh takes it for a script, in which a byte of the header redirects to a file.
        launch fails env -C "$work" "$run" ./cut
    fi
fi

# A launcher that MPI does not know. A batch script has SLURM_NTASKS too, and an mpirun under srun
# has the say.
SLURM_STEP_NUM_TASKS=4 launch 1 "$run" "$tiny"
printed 'SLURM_STEP_NUM_TASKS is 4, but MPI has only this process: give srun'
printed training 0
SLURM_NTASKS=4 launch 0 "$run" "$tiny"
SLURM_STEP_NUM_TASKS=4 job 0 -np 1 "$run" "$tiny"
SLURM_STEP_NUM_TASKS=4 launch 2 "$top_builddir/gsq-bench"
printed '^gsq-bench: SLURM_STEP_NUM_TASKS is 4'
SLURM_STEP_NUM_TASKS=4 launch 0 "$top_builddir/gsq-info" $'a\e=b'
printed '^gsq-info: warning: SLURM_STEP_NUM_TASKS is 4'
printed 'a.u001b=b' 2

# Thread levels: none, one rank's, and raised by the option.
job 0 -np 2 "$run" "$tiny"
printed 'Compressed 1 calls'
printed 'exact, non-blocking without MPI_THREAD_MULTIPLE'
job 0 -np 1 env OMPI_MPI_THREAD_LEVEL=3 MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE \
    "$run" "$tiny" : -np 1 "$run" "$tiny"
printed 'Compressed 1 calls'
job 0 -np 2 "$run" -o progress=thread -o fp16 "$tiny"
printed ' 2 .*world/5000/any: fp16$'

# MPI_Finalize finds a sum under way, and MPICH aborts if a thread is still at work in it.
job 0 -np 2 "$run" -o progress=thread "$tiny" late
printed 'Compressed 2 calls'

job 0 -np 2 "$run" -o 'int8, warmup=5' "$tiny"
printed 'any: exact, its codec is warming up'
printed 'Nothing was compressed'

# Preloaded by hand, with options that only rank 0 has.
preload=(env "LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$library")
printf '\xef\xbb\xbfbf16 # for all\r\n' >"$work/options"
job 0 -np 1 "${preload[@]}" GSQ_CONFIG="$work/options" "$tiny" : -np 1 "${preload[@]}" "$tiny"
printed 'world/5000/any: bf16$'

# Linked in front of MPI.
read -ra flags <<<"${BUILD_CFLAGS:-}"
OMPI_CC=${BUILD_CC:-cc} MPICH_CC=${BUILD_CC:-cc} "${MPICC:-mpicc}" "${flags[@]}" "$here/tiny.c" \
    "$library" -Wl,-rpath,"${library%/*}" -o "$work/linked"
job 0 -np 2 "$work/linked"
printed 'Compressed 1 calls'

# Sessions, where MPI has them.
OMPI_CC=${BUILD_CC:-cc} MPICH_CC=${BUILD_CC:-cc} "${MPICC:-mpicc}" "${flags[@]}" "$here/session.c" \
    -o "$work/session"
job 0 -np 2 "$run" "$work/session"
if [[ $output != *'no sessions'* ]]; then
    printed '^gradsqueeze: ' 1
    printed 'nothing is compressed: .* MPI sessions'
    job 0 -np 2 "$run" "$work/session" world
    printed 'Compressed 3 calls'
fi

job 0 -np 2 "$run" -o "plugin='$top_builddir/tests/codecs/.libs/registry_plugin.so'" \
    -o 'min_size=1M; other: first' "$tiny"
printed 'Nothing was compressed: every sum of reals was smaller than min_size'
job 0 -np 2 "$run" -o 'onebit, ratio=1%; */5000/*: int8; fc.*: none' "$tiny"
printed '^gradsqueeze: ' 2
printed "matched the glob 'fc.\*',"
printed "nothing in use reads the option 'ratio'"
# Options that mean the same may differ in their globs.
job 0 -np 1 "$run" -o 'int8; fc.*: int8; world/*: int4' "$tiny" : \
    -np 1 "$run" -o 'int8; world/*: int4' "$tiny"
printed "matched the glob 'fc.\*',"

stops_with() { # stops_with REGEX MPIRUN-ARGUMENT...
    job fails "${@:2}"
    printed "$1" 1
    printed training 0
}
stops_with "did you mean 'ratio'" -np 3 "$run" -o 'topk, ration=1%' "$tiny"
stops_with 'momentum cannot be used' -np 2 "$run" -o 'dgc, momentum=0.9' "$tiny"
stops_with 'int4' -np 1 "$run" -o int4 "$tiny" : -np 1 "$run" -o onebit "$tiny"
for first_call in receive duplicate; do
    GSQ_DROPIN_WAIT=0.2 stops_with 'started without the drop-in' \
        -np 1 "$run" "$tiny" : -np 1 "$tiny" "$first_call"
done

# An installation that has been moved, to a path that LD_PRELOAD cannot hold.
unset MAKEFLAGS MFLAGS
make -s -C "$top_builddir" install-exec DESTDIR="$work/stage" >/dev/null
mv "$work/stage" "$work/moved here"
job 0 -np 2 "$(find "$work/moved here" -name gsq-run)" "$tiny"
printed 'Compressed 1 calls'
