#!/usr/bin/env bash
# Checks that fashion_mnist, given as the argument, names what is wrong with its data.
set -euo pipefail
program=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
images=$folder/train-images-idx3-ubyte

expect() {
  local output
  if output=$("$program" "$folder" 2>&1) || [[ $output != *"$1"* ]]; then
    echo "expected a failure with \"$1\", and got: $output"
    exit 1
  fi
}

one_image() {
  printf '\0\0\10\3\0\0\0\1\0\0\0\34\0\0\0\34'
  head -c 784 /dev/zero
}

expect "cannot open $images.gz"
echo '<html>Not found</html>' >"$images.gz"
expect "is not an IDX file"
printf '\0\0\10\3\177\0\0\0\177\0\0\0\177\0\0\0' | gzip >"$images.gz"
expect "is cut short"
one_image | gzip | head -c -8 >"$images.gz" && printf 'checksum' >>"$images.gz"
expect "damaged"
one_image >"$images"
printf '\0\0\10\1\0\0\0\2\1\1' >"$folder/train-labels-idx1-ubyte"
expect "images [1, 28, 28] and labels [2]"
