#!/usr/bin/env bash
# Runs dieharder on `tvm-random stream ARGUMENTS`, and prints every result.
# TESTS lists dieharder's test numbers. The default leaves out those that it marks as suspect, and the slowest.
set -eu
for test in ${TESTS:-0 1 2 3 4 8 9 10 11 12 13 15 16 100 101 102 204 205 206 207 208 209}; do
  # -Y 1 adds samples to a weak result until it clearly passes or fails.
  tvm-random stream "$@" | dieharder -g 200 -d "$test" -k 2 -Y 1 | grep -E 'PASSED|WEAK|FAILED'
done
