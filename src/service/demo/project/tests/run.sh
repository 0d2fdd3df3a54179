#!/bin/sh
# Runs every tests/*_test.sh.
set -u
cd "$(dirname "$0")/.." || exit 1

passed=0
failed=0

fail() {
    printf 'FAIL %s\n' "$1"
    failed=$((failed + 1))
}

# prints OUTPUT ARGUMENT... expects semver to succeed with that output.
prints() {
    wanted=$1
    shift
    if got=$(./semver "$@" 2>&1) && [ "$got" = "$wanted" ]; then
        passed=$((passed + 1))
    else
        fail "semver $*: wanted '$wanted', got '$got'"
    fi
}

# refuses ARGUMENT... expects semver to fail.
refuses() {
    if ./semver "$@" >/dev/null 2>&1; then
        fail "semver $*: wanted an error"
    else
        passed=$((passed + 1))
    fi
}

for file in tests/*_test.sh; do
    # shellcheck source=/dev/null
    . "./$file"
done

echo "$passed passed, $failed failed"
[ "$failed" -eq 0 ]
