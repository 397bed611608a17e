#!/usr/bin/env bash
# Runs the tests on a build with AddressSanitizer, UndefinedBehaviorSanitizer and bounds checks.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=$(mktemp -d)
trap 'rm -rf "$environment"' EXIT
python3 -m venv "$environment"
CC=gcc NNC_SANITIZE=1 "$environment/bin/pip" install --quiet ".[test]"

# Python is not instrumented, so the runtimes must load first. C++ extensions need libstdc++ then.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
export LD_PRELOAD
# Python frees little at exit, and some tests ask for more memory than there is.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
# Pooled and cached blocks would hide a use after free.
export PYTHONMALLOC=malloc
# A report ends the process, and pytest's capture of file descriptors would swallow it.
"$environment/bin/pytest" --capture=sys "$@"
