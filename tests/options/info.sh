#!/usr/bin/env bash
# gsq-info as people run it, and docs/options.md against the keys that it lists.
set -euo pipefail

info=${top_builddir:?}/gsq-info

# expect STATUS TEXT ARGUMENT...
expect() {
    local status=0 output
    output=$("$info" "${@:3}" 2>&1) || status=$?
    [[ $status == "$1" && $output == *"$2"* ]] && return
    echo "gsq-info ${*:3}: wanted status $1 and '$2', got $status and: $output"
    exit 1
}

expect 0 'Usage: gsq-info' --help
expect 0 'gsq-info (gradsqueeze) ' --version
expect 2 '--help' --no-such-flag
expect 0 'instruction sets: scalar'
expect 0 'w: codec=int8, block=256' w
expect 0 'b.bias: codec=adaptive, clip=0.01' -o 'clip=1%; *.bias: adaptive' b.bias
expect 0 'b.bias: codec=none, feedback=off, momentum=0.9' -o 'codec=dgc; *.bias: none' b.bias
expect 0 'Options: codec=topk; b: codec=onebit' -o 'Top-K, ratio=1%; b: 1bit, block=512'
expect 0 'Options: codec=auto, optimizer=adaptive; b: optimizer=sgd' \
    -o 'auto, optimizer=AdamW; b: optimizer=SGD'
expect 0 'Options: codec=auto, seed=1' -o 'auto, optimizer=sgd, seed=1'
expect 1 "optimizer must be sgd or adaptive, not 'adm'" -o optimizer=adm
expect 0 'write codec=NAME' -o 'codec: int4'
expect 0 "';' separates rules" -o 'int4, *.bias: none'
expect 1 "did you mean 'momentum'?" -o momentun=0.5
expect 0 'levels=3' --all -o "plugin='$top_builddir/tests/codecs/.libs/registry_plugin.so'"
GSQ_CONFIG=<(printf 'seed=1\r\nwarmup=2\r\n') GSQ_OPTIONS=seed=3 \
    expect 0 'Options: codec=int4, seed=3, warmup=2' -o 'int4, warmup=1'

launched=$("${MPIRUN:-mpirun}" -np 2 "$info")
[[ $(grep -c '^Rank ' <<<"$launched") == 2 && $(grep -c '^Options: ' <<<"$launched") == 1 ]]

# shellcheck disable=SC2016 # the backquotes are Markdown
documented_keys() {
    sed -n '/^## Keys of any rule/,/^## Keys of codecs/s/^| `\([a-z0-9_]*\)` | *\([^ |]*\) *|.*/\1=\2/p' \
        "${top_srcdir:?}/docs/options.md"
}
listed_keys() {
    "$info" | sed -n '/^Keys of any rule/,$s/^  \([^ ]*\) .*/\1/p'
}
diff <(documented_keys) <(listed_keys)
