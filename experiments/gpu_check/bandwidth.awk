# From ncu's CSV, in which each launch has a row for each metric: every kernel's time and its share of
# the memory's bandwidth, and last that share over all of them. Where a kernel's launches differ enough
# in their bytes, a least-squares line splits its time into a fixed cost of each launch and a share of the
# bandwidth beyond that.
#
# Only the step counts. The engines' trials come before it, and then a rehearsal of each kernel on
# operands that mean nothing. Both the rehearsal and the step begin by normalizing the images.
BEGIN { FS = "\",\"" }

/^"/ {
  $0 = substr($0, 2)
  sub(/",*\r?$/, "")
  if (!("Metric Value" in column)) {
    for (i = 1; i <= NF; ++i) column[$i] = i
    next
  }
  normalizes = $column["Kernel Name"] ~ /NormalizeKernel/
  if (normalizes && !normalized) ++passes
  normalized = normalizes
  if (passes < 2) next
  value = $column["Metric Value"]
  gsub(/,/, "", value)
  kernel[$column["ID"]] = $column["Kernel Name"]
  if ($column["Metric Name"] ~ /time_duration/) nanoseconds[$column["ID"]] = value
  else percent[$column["ID"]] = value
}

function line_through(name,    n, xx, xy, yy) {
  n = launches[name]
  xx = busy_squared[name] - busy[name] ^ 2 / n
  xy = busy_by_time[name] - busy[name] * time[name] / n
  yy = time_squared[name] - time[name] ^ 2 / n
  if (n < 8 || xx < 1e-3 * busy_squared[name] || xy <= 0) return ""
  return sprintf("%4.1f us and %3.0f%%, r2 %.2f", (time[name] - xy / xx * busy[name]) / n / 1e3, xx / xy, xy ^ 2 / (xx * yy))
}

END {
  for (launch in kernel) {
    name = kernel[launch]
    own = nanoseconds[launch] * percent[launch]
    ++launches[name]
    time[name] += nanoseconds[launch]
    busy[name] += own
    time_squared[name] += nanoseconds[launch] ^ 2
    busy_squared[name] += own ^ 2
    busy_by_time[name] += own * nanoseconds[launch]
  }
  for (name in time) {
    printf "%9.3f ms %3.0f%%  %-26s  %s\n", time[name] / 1e6, busy[name] / time[name], line_through(name), name | "sort -rn"
    all_time += time[name]
    all_busy += busy[name]
  }
  close("sort -rn")
  if (all_time == 0) exit 1
  printf "%.1f ms at %.0f%% of the bandwidth\n", all_time / 1e6, all_busy / all_time
}
