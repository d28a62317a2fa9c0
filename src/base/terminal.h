#pragma once

namespace isotrain {

/// The width of the terminal that is standard output; 0 for anything else, and under mpirun.
int terminal_columns();

}  // namespace isotrain
