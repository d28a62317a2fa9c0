#!/usr/bin/env bash
# Runs the commands of docs/tutorial.md in an empty folder, and looks for the lines that it quotes.
#   tutorial.sh BUILD_FOLDER
set -euo pipefail

page=$(realpath "$(dirname "$0")/../../docs/tutorial.md")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
ln -s "$(realpath "$1")" "$work/build"
cd "$work"

blocks() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`/!p}" "$page"; }

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_orte_tmpdir_base=$work/mpi
blocks sh >commands.sh
bash -euo pipefail commands.sh </dev/null 2>&1 | tee output.txt

# "..." stands for what differs between machines.
blocks text >quoted.txt
[[ -s quoted.txt ]]
while read -r line; do
  pattern=$(sed -E 's/[][(){}*+?|^$\\]/\\&/g; s/ +/ +/g; s/\.\.\./.*/g' <<<"$line")
  grep -qE -- "$pattern" output.txt || {
    echo "The tutorial quotes a line that was not printed: $line" >&2
    exit 1
  }
done <quoted.txt
