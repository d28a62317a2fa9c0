# How the parts run GoogleTest's cases.

# One process, on the tests in $left, of which it takes off those that end. A test that is silent
# for a quarter of the part's time has hung. Prints each test as it starts, and with its result.
#   one_process LOG COMMAND...
one_process() {
  local limit=${PART_SECONDS:-600} output line pid status result=failed
  exec {output}< <(exec timeout --kill-after=1 "$limit" "${@:2}" --gtest_fail_fast \
    --gtest_filter="$(IFS=: && echo "${left[*]}")" 2>&1)
  pid=$!
  trap 'kill $pid; exit' TERM
  echo "started ${left[0]}"
  while IFS= read -r -t $((limit / 4 + 1)) -u $output line || { status=$? && false; }; do
    echo "$line" >>"$1"
    [[ ${#left[@]} != 0 && $line == *"[       OK ] ${left[0]} ("* ]] || continue
    echo "passed ${left[0]}"
    left=("${left[@]:1}")
    ((${#left[@]} == 0)) || echo "started ${left[0]}"
  done
  ((status <= 128)) || { result=hung && kill $pid; }
  exec {output}<&-
  wait $pid
  status=$?
  if ((${#left[@]} > 0)); then
    echo "$result ${left[0]}"
    left=("${left[@]:1}")
  elif ((status != 0)); then
    echo "$result $2"
  fi
}

# in_turn LOG TESTS COMMAND...: a CUDA error fails every later call of its process, so the tests after
# a failure or a hang get a new one.
in_turn() {
  local left=($2)
  while ((${#left[@]} > 0)); do one_process "$1" "${@:3}"; done
}

# summarize RESULTS: names a test of each kind that has not passed, and fails if there is one.
summarize() {
  awk '{ result[$2] = $1 == "started" ? "unfinished" : $1 }
    END {
      for (test in result) {
        ++count[result[test]]
        if (!(result[test] in example) || test < example[result[test]]) example[result[test]] = test
      }
      printf "%d passed", count["passed"]
      for (i = split("unfinished failed hung", kinds); i > 0; --i) {
        if (!(kinds[i] in count)) continue
        printf "; %d %s, such as %s", count[kinds[i]], kinds[i], example[kinds[i]]
        status = 1
      }
      print ""
      exit status || !count["passed"]
    }' "$1"
}

# gtests FILTER PROCESSES [WRAPPER...]: a test that is skipped has failed. EVERY=N takes one in N.
gtests() {
  local names results=$work/$PART.results.txt i
  names=$(iso-tests --gtest_list_tests --gtest_filter="$1" |
    awk '/^[^ ]+\.( |$)/ { suite = $1 } /^  / { print suite $1 }' |
    awk "(NR - 1) % ${EVERY:-1} == 0")
  : >"$results"
  trap "summarize ${results@Q}; exit" TERM
  for ((i = 0; i < $2; ++i)); do
    in_turn "$work/$PART.$i.txt" "$(awk "NR % $2 == $i" <<<"$names")" "${@:3}" iso-tests >>"$results" &
  done
  wait
  trap - TERM
  summarize "$results"
}
