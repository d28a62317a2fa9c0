# Reads "job layout seconds predicted bytes predicted is_pick", sorted by job and layout.
# Other work only ever adds time, so the least of each over the rounds is nearest to a quiet machine.

function abs(x) { return x < 0 ? -x : x }

function finish(    time_error, memory_error, noise, group) {
  time_error = 100 * (predicted / least - 1)
  memory_error = 100 * (last[6] / last[5] - 1)
  noise = 100 * (sum / n / least - 1)
  printf "%-10s %7.1f %5.1f%% %9.1f %+6.1f%% %8.1f %+6.1f%%  %s%s\n", last[1], 1e3 * least, noise, 1e3 * predicted,
    time_error, last[5] / 2^20, memory_error, last[2], last[7] ? " (the pick)" : ""
  group = last[1] == "crowded" ? "more ranks than cores" : "a core for each rank"
  ++pairs[group]
  time_sum[group] += abs(time_error)
  memory_sum[group] += abs(memory_error)
  noise_sum[group] += noise
  if (abs(time_error) > time_most[group]) time_most[group] = abs(time_error)
  if (!(last[1] in fastest) || least < fastest[last[1]]) fastest[last[1]] = least
  if (last[7]) picked[last[1]] = least
  n = sum = 0
}

BEGIN { printf "%-10s %7s %6s %9s %7s %8s %7s  %s\n", "job", "ms", "noise", "predicted", "error", "MiB", "error", "layout" }
n > 0 && ($1 != last[1] || $2 != last[2]) { finish() }
{
  if (n == 0 || $3 < least) least = $3
  if (n == 0 || $4 < predicted) predicted = $4
  ++n
  sum += $3
  split($0, last)
}
END {
  finish()
  for (group in pairs) {
    printf "%s, %d pairs: step time %.1f%% off, at worst %.1f%%; noise %.1f%%; memory %.1f%% off\n", group, pairs[group],
      time_sum[group] / pairs[group], time_most[group], noise_sum[group] / pairs[group], memory_sum[group] / pairs[group]
  }
  for (job in picked) printf "%s: the pick is %.1f%% behind the fastest\n", job, 100 * (picked[job] / fastest[job] - 1)
}
