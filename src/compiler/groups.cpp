#include "compiler/groups.h"

#include <set>

#include "compiler/instruction_cursor.h"

namespace isotrain {

Group group_of(const Mesh& mesh, int rank, const Route& route) {
  if (route.action == Action::Send) return {route.channel(), {rank, route.peer(mesh, rank)}};
  if (route.action == Action::Receive) return {route.channel(), {route.peer(mesh, rank), rank}};
  Group group{-1 - static_cast<int>(route.axis), std::vector<int>(mesh.size(route.axis))};
  for (int i = 0; i < count_of(group.ranks); ++i)
    group.ranks[i] = mesh.first_in_group(rank, route.axis) + i * mesh.stride(route.axis);
  return group;
}

std::vector<Group> groups_of(const Plan& plan, int rank) {
  std::set<Route> routes;
  for (const Program& program : plan.programs) {
    for_each_instruction(plan, program.rank_program(plan.mesh().coordinates(rank)),
                         [&](const IssuedInstruction& issued) {
                           if (issued.instruction().route.communicates())
                             routes.insert(issued.instruction().route);
                         });
  }
  std::set<Group> groups;
  for (const Route& route : routes) groups.insert(group_of(plan.mesh(), rank, route));
  return {groups.begin(), groups.end()};
}

}  // namespace isotrain
