# shellcheck shell=bash
# Counting results from the logs of `make check`. Source it.

# tally FOLDER TEST...: prints "PASSED FAILED SKIPPED". A Check case counts once, however many rank
# counts it ran with, and so does a script. A test that failed, or never ran, has at least one
# failure, and of a failed parallel test no case counts as passed.
tally() {
    local folder=$1 test result checks bad passed=0 failed=0 skipped=0
    shift
    for test; do
        result=$(sed -n 's/^:test-result: //p' "$folder/$test.trs" 2>/dev/null) || true
        checks=1 bad=0
        if [[ -n $result && -f $folder/$test && $test != *.* ]]; then
            read -r checks bad < <(awk -F '[ ,]+' '
                /^[0-9]+%: Checks: / { checks = $3; bad = $5 + $7 }
                END { print checks + 0, bad + 0 }' "$folder/$test.log")
        fi
        case $result in
        PASS) passed=$((passed + checks)) ;;
        SKIP) skipped=$((skipped + 1)) ;;
        *)
            failed=$((failed + (bad ? bad : 1)))
            [[ $test == *_mpi || $bad == 0 ]] || passed=$((passed + checks - bad))
            ;;
        esac
    done
    echo "$passed $failed $skipped"
}

# slowest FOLDER TEST...: the ten that took longest, on one line, from the times that run-test logs.
slowest() {
    local folder=$1 test
    shift
    for test; do
        sed -n "s|^# took \([0-9]*\) s\$|${test#tests/} \1|p" "$folder/$test.log" 2>/dev/null | tail -n 1 || true
    done | sort -k 2nr | sed -n 1,10p | paste -sd , | sed 's/,/, /g'
}
