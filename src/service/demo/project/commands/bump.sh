# shellcheck shell=sh
# Prints the next major, minor or patch version.

[ $# -eq 2 ] || die "usage: semver bump major|minor|patch VERSION"
require_version "$2"
major=$(part 1 "$2")
minor=$(part 2 "$2")
patch=$(part 3 "$2")

case $1 in
    major) echo "$((major + 1)).0.0" ;;
    minor) echo "$major.$((minor + 1)).0" ;;
    patch) echo "$major.$minor.$((patch + 1))" ;;
    *) die "cannot bump: $1" ;;
esac
