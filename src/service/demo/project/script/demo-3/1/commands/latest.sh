# shellcheck shell=sh
# Prints the newest of the versions.

[ $# -gt 0 ] || die "usage: semver latest VERSION..."
latest=$1
for version; do
    order=$("$0" compare "$version" "$latest")
    [ "$order" -le 0 ] || latest=$version
done
echo "$latest"
