# shellcheck shell=sh

prints 1.2.3 latest 1.2.3
prints 1.10.0 latest 1.9.0 1.10.0 0.12.1
refuses latest 1.2.3 new
refuses latest
