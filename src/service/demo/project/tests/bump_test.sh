# shellcheck shell=sh

prints 2.0.0 bump major 1.2.3
prints 1.10.0 bump minor 1.9.3
prints 1.2.4 bump patch 1.2.3
refuses bump other 1.2.3
refuses bump patch 1.2
