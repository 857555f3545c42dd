#!/bin/sh
# decode.sh TARGET FIELDS [FLAGS]: the decode that mla-compile makes of FLAGS, after
# mla-select-schedule. The cost model has no say: fields that are not given take their defaults.
set -e
options="target=$1 schedule=$2"
shift 2
mla-compile "$@" --emit mlir -o - |
  sed '/func.func/s/{$/attributes {mla.schedule = #mla.schedule<>} {/' |
  mla-opt --mla-select-schedule="$options"
