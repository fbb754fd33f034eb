#!/usr/bin/env bash
# check_example.sh PROGRAM MPIRUN...
# Checks that two ranks learn the weights that one process does, and that those are good.
set -euo pipefail
program=$1
shift
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

for ranks in 1 2; do
  "$@" -n $ranks "$program" "$folder/$ranks.npy" | tee "$folder/log"
  grep -Eq '^test accuracy (8[4-9]|9[0-9])\.' "$folder/log"
  header=$(head -n 1 "$folder/$ranks.npy" | wc -c)
  od --skip-bytes="$header" --format=f4 --width=4 --address-radix=n --output-duplicates \
    "$folder/$ranks.npy" >"$folder/$ranks.txt"
done

paste "$folder/1.txt" "$folder/2.txt" | awk '
  NF != 2 || /nan|inf/ { is_broken = 1 }
  { gap = $1 > $2 ? $1 - $2 : $2 - $1; if (gap > widest) widest = gap }
  END {
    printf "%d weights differ by at most %g\n", NR, widest
    exit is_broken || NR == 0 || widest > 1e-5
  }'
