#include "base/errors.h"
#include "commands/simulate.h"

int main(int argc, char** argv) {
  const auto run = [](int count, char** words) {
    return isotrain::simulate_command(std::span(words, count));
  };
  return isotrain::guarded_main("iso-sim", run, argc, argv);
}
