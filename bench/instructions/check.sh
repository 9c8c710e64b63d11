#!/bin/sh
# check.sh PROGRAM COMPILER: counts the instructions of a call, at both ends together, and fails if
# they are over 3% from what `budgets` has. A gain has to be recorded too, so that it is kept.
set -eu

budgets=$(dirname "$0")/budgets
recorded_for=$(sed -n 's/^# compiler: //p' "$budgets")
if [ "$2" != "$recorded_for" ]; then
    echo "The budgets are for $recorded_for, so counts from $2 cannot be judged." >&2
    exit 1
fi
profile=$(mktemp)
trap 'rm -f "$profile"' EXIT

status=0
while read -r lane way features size budget; do
    case $lane in '#'* | '') continue ;; esac
    # On a busy machine the warm-up may judge the handler slow, and every call is then timed.
    for _ in 1 2 3; do
        calls=$(valgrind --quiet --tool=callgrind --toggle-collect=counted_calls \
            --callgrind-out-file="$profile" "$1" "$lane" "$way" "$features" "$size")
        count=$(($(sed -n 's/^totals: //p' "$profile") / calls))
        [ $((count * 100)) -gt $((budget * 103)) ] || break
    done
    verdict=ok
    if [ $((count * 100)) -gt $((budget * 103)) ] || [ $((count * 100)) -lt $((budget * 97)) ]; then
        verdict="FAIL: mend it, or change $budgets"
        status=1
    fi
    printf '%s %-10s %-11s %5d B: %5d instructions, budget %5d  %s\n' \
        "$lane" "$way" "$features" "$size" "$count" "$budget" "$verdict"
done <"$budgets"
exit $status
