#include "base/errors.h"
#include "commands/check.h"

int main(int argc, char** argv) {
  const auto run = [](int count, char** words) {
    return isotrain::check_command(std::span(words, count));
  };
  return isotrain::guarded_main("iso-check", run, argc, argv);
}
