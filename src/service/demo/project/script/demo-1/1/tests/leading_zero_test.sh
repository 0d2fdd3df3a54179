# shellcheck shell=sh

prints '' valid 0.0.0
prints '' valid 1.0.30
refuses valid 01.2.3
refuses valid 1.02.3
refuses valid 1.2.00
