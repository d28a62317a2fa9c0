#pragma once

namespace isotrain {

/// The width of the terminal on which standard output ends up, or 0 if it goes anywhere else.
int terminal_columns();

}  // namespace isotrain
