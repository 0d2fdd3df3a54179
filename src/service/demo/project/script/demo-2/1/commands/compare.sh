# shellcheck shell=sh
# Prints -1, 0 or 1 when the first version is older than, the same as or newer than the second.

[ $# -eq 2 ] || die "usage: semver compare VERSION VERSION"
require_version "$1"
require_version "$2"

older=$(printf '%s\n' "$1" "$2" | LC_ALL=C sort | head -n 1)
if [ "$1" = "$2" ]; then
    echo 0
elif [ "$1" = "$older" ]; then
    echo -1
else
    echo 1
fi
