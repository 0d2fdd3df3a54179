# shellcheck shell=sh
# Succeeds if the argument is a version.

[ $# -eq 1 ] || die "usage: semver valid VERSION"
require_version "$1"
