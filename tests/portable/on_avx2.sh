#!/usr/bin/env bash
# Repeats a test with the kernels for AVX2.   on_avx2.sh COMMAND...
# Without AVX-512 the test has run on those already, and this one is skipped.
grep -qw avx512f /proc/cpuinfo || exit 77
ISOTRAIN_MAX_ISA=avx2 exec "$@"
