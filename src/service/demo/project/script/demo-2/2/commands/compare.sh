# shellcheck shell=sh
# Prints -1, 0 or 1 when the first version is older than, the same as or newer than the second.

[ $# -eq 2 ] || die "usage: semver compare VERSION VERSION"
require_version "$1"
require_version "$2"

for n in 1 2 3; do
    difference=$(($(part "$n" "$1") - $(part "$n" "$2")))
    [ "$difference" -eq 0 ] || break
done
echo $(((difference > 0) - (difference < 0)))
