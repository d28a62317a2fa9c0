#pragma once

#include <string>

#include "compiler/instruction_cursor.h"

namespace isotrain {

std::string to_string(const Coordinates& at);

std::string to_string(StreamId stream);

/// An instruction's op, or what it sends and to whom.
std::string name_of(const Plan& plan, const Instruction& instruction);

/// An instruction and its place in its rank program, for messages.
std::string describe(const Plan& plan, const IssuedInstruction& issued);

/// The blocks with their weights, work and stages.
std::string print_model(const Plan& plan);

/// Each stage's order of compute, as the CSV that --schedule reads.
std::string print_schedule(const Plan& plan);

/// What the TP ranks do in each block, and whether it is recomputed.
std::string print_strategy(const Plan& plan);

/// Every function and rank program.
std::string print_plan(const Plan& plan);

/// The memory by kind of each stage's largest rank.
std::string print_memory(const Plan& plan);

}  // namespace isotrain
