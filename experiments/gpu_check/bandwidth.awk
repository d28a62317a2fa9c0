# From ncu's CSV, in which each launch has a row for each metric: every kernel's time and its share of
# the memory's bandwidth, and last that share over all of them.
BEGIN { FS = "\",\"" }

/^"/ {
  $0 = substr($0, 2)
  sub(/",*\r?$/, "")
  if (!("Metric Value" in column)) {
    for (i = 1; i <= NF; ++i) column[$i] = i
    next
  }
  if ($column["Kernel Name"] ~ /::(fill|note_difference)[<(]/) next  # of the engines' trials
  value = $column["Metric Value"]
  gsub(/,/, "", value)
  kernel[$column["ID"]] = $column["Kernel Name"]
  if ($column["Metric Name"] ~ /time_duration/) nanoseconds[$column["ID"]] = value
  else percent[$column["ID"]] = value
}

END {
  for (launch in kernel) {
    time[kernel[launch]] += nanoseconds[launch]
    busy[kernel[launch]] += nanoseconds[launch] * percent[launch]
  }
  for (name in time) {
    printf "%9.3f ms %3.0f%%  %s\n", time[name] / 1e6, busy[name] / time[name], name | "sort -rn"
    all_time += time[name]
    all_busy += busy[name]
  }
  close("sort -rn")
  if (all_time == 0) exit 1
  printf "%.1f ms at %.0f%% of the bandwidth\n", all_time / 1e6, all_busy / all_time
}
