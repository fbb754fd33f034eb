#!/usr/bin/env bash
# check_cuda_symbols.sh absent|present PROGRAM
# Checks that a program has neither CUDA's symbols nor the names of its libraries, or has both.
set -euo pipefail
expected=$1
program=$2

all_symbols=$(nm --demangle --format=just-symbols "$program")
grep -q 'rt::' <<<"$all_symbols" || { echo "$program is stripped, or does not use rt"; exit 1; }
# A library is named in .dynstr if it is linked, and in .rodata if it is loaded on first use.
all_strings=$(readelf --string-dump=.dynstr --string-dump=.rodata "$program" | tr -cd '[:print:]\n')

check() {
  local what=$1 pattern=$2 text=$3 matches found=absent
  if matches=$(grep -E --max-count=10 "$pattern" <<<"$text"); then found=present; fi
  [[ $found == "$expected" ]] && return
  printf 'CUDA %s are %s in %s\n%s\n' "$what" "$found" "$program" "$matches"
  return 1
}

status=0
check symbols '[Cc]uda|CUDA|nvrtc|cublas|^cu[A-Z]|rt::gpu::' "$all_symbols" || status=1
check libraries 'lib(cuda|cublas|nvrtc|nvidia)' "$all_strings" || status=1
exit $status
