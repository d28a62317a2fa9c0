# Reads "workload round variant measure value". A cell is the median of the rounds, and their range.

{
  if (!($1 in known)) workloads[++count] = $1
  known[$1]
  figure[$1, $2, $3 "." $4] = $5
  if ($2 > rounds) rounds = $2
}

# Of `a`, or of `a` over or minus `b` within each round. Leaves the median in `middle`.
function cell(workload, a, operation, b, scale, digits,    n, round, x, i, sorted, form) {
  for (round = 1; round <= rounds; ++round) {
    if (!((workload, round, a) in figure) || (b != "" && !((workload, round, b) in figure))) continue
    x = figure[workload, round, a]
    if (operation == "/") x /= figure[workload, round, b]
    if (operation == "-") x -= figure[workload, round, b]
    for (i = ++n; i > 1 && sorted[i - 1] > x * scale; --i) sorted[i] = sorted[i - 1]
    sorted[i] = x * scale
  }
  if (n == 0) return ""
  middle = (sorted[int((n + 1) / 2)] + sorted[int(n / 2) + 1]) / 2
  form = "%." digits "f"
  return sprintf(n == 1 ? form : form " (" form "-" form ")", middle, sorted[1], sorted[n])
}

function section(title, a, operation, b, scale, digits,    i, text, shown, logs) {
  for (i = 1; i <= count; ++i) {
    text = cell(workloads[i], a, operation, b, scale, digits)
    if (text == "") continue
    if (shown++ == 0) print title
    printf "  %-36s %s\n", workloads[i], text
    if (operation == "/") logs += log(middle)
  }
  if (operation == "/" && shown > 1) printf "  %-36s %." digits "f\n", "geometric mean", exp(logs / shown)
}

function amount(title, a, scale, digits) { section(title, a, "", "", scale, digits) }
function times(title, a, b) { section(title, a ".seconds", "/", b ".seconds", 1, 2) }

END {
  times("PyTorch's step, compiled over eager", "compiled", "eager")
  times("PyTorch's step, with oneDNN's linear layers over eager", "onednn", "eager")
  amount("ms a step, on one core", "defaults.seconds", 1e3, 0)
  times("speed over PyTorch's, on one core", "pytorch", "defaults")
  times("speed over the other release's", "before", "defaults")
  times("speed over DistributedDataParallel's, on two", "ddp", "two_ranks")
  amount("GFLOP/s", "defaults.gflops", 1, 0)
  amount("the core's peak GFLOP/s", "defaults.peak", 1, 0)
  amount("the memory's GB/s", "defaults.bandwidth", 1, 0)
  section("% of that peak", "defaults.gflops", "/", "defaults.peak", 100, 0)
  section("% of a step that its ops would take at their limits", "defaults.least", "/", "defaults.seconds", 100, 0)
  amount("ms a step of an imported model", "imported.seconds", 1e3, 0)
  times("its speed over PyTorch's", "module", "imported")
  section("% of its step that its ops would take at their limits", "imported.least", "/", "imported.seconds", 100, 0)
  times("time of an imported model over the built-in one", "twin", "built_in")
  amount("peak MiB", "defaults.mib", 1, 0)
  section("peak memory over PyTorch's", "defaults.mib", "/", "pytorch.mib", 1, 2)
  times("time of exact sums over --sums float, on two ranks", "two_ranks", "float")
  times("time of --max-tp 2 over 1", "sliced", "unsliced")
  section("% of the peak in those rounds", "sliced.gflops", "/", "sliced.peak", 100, 0)
  times("speed of --threads 2 over 1", "thread", "threads")
  times("the same for a batch of one grain", "grain_thread", "grain_threads")
  section("speed of two separate runs over one", "thread.seconds", "/", "together.seconds", 2, 2)
  section("the same for batches of one grain", "grain_thread.seconds", "/", "grain_together.seconds", 2, 2)
  amount("ns that a cache line takes between the threads of one grain", "grain_threads.handover", 1, 0)
  amount("% of a step that a thread waits for the other", "threads.idle", 1, 0)
  times("speed of dp=2 over one rank", "alone", "dp")
  times("speed of tp=2 over one rank", "alone", "tp")
  times("speed of pp=2 over one rank", "alone", "pp")
  section("seconds that a process of one step spends outside it", "process.seconds", "-", "first_step.seconds", 1, 2)
  amount("% of a step spent waiting for JPEG input", "jpeg.waiting", 1, 1)
  times("time with JPEG input over synthetic", "jpeg", "synthetic")
}
