# shellcheck shell=sh

prints -1 compare 1.2.3 2.0.0
prints 0 compare 1.2.3 1.2.3
prints 1 compare 1.2.4 1.2.3
prints 1 compare 1.10.0 1.9.0
refuses compare 1.2.3 new
