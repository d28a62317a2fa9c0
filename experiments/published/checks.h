#pragma once

#include "experiments/published/rows.h"

namespace isotrain {

// Each check prints its rows. Each fit reads the whole tables in a folder, and prints figures.

void check_kernels(Verdicts& verdicts);
void fit_kernels(const Path& folder);

void check_steps(Verdicts& verdicts);
void fit_steps(const Path& folder);

void check_scaling(Verdicts& verdicts);

void check_parallel(const std::vector<Row>& rows, Verdicts& verdicts);
void fit_parallel(const std::vector<Row>& rows);
/// A prediction for each row, or null. It reads no measurement.
std::string parallel_json(const std::vector<Row>& rows);

}  // namespace isotrain
