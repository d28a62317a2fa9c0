#include "tests/stand_in/graphs.h"

#include <algorithm>
#include <unordered_map>

#include "tests/stand_in/rules.h"

namespace isotrain::stand_in {

Node* Graph::add(Work work, const std::vector<Node*>& dependencies) {
  Node* node = nullptr;
  Handles<Node>::create(&node, {std::move(work), this});
  for (Node* earlier : dependencies) connect(earlier, node);
  return nodes.emplace_back(node);
}

void Graph::connect(Node* from, Node* to) const {
  require(from->graph == this && to->graph == this, "both ends of an edge are in its graph");
  require(std::ranges::count(to->dependencies, from) == 0, "no edge is added twice");
  to->dependencies.push_back(from);
  from->dependents.push_back(to);
}

void Graph::remove(Node* node) {
  for (Node* earlier : node->dependencies) std::erase(earlier->dependents, node);
  for (Node* later : node->dependents) std::erase(later->dependencies, node);
  std::erase(nodes, node);
  Handles<Node>::destroy(node);
}

std::vector<Node*> Graph::in_order(const std::vector<Node*>& ends) {
  std::vector<Node*> order;
  std::unordered_map<const Node*, bool> is_placed;  // false while its dependencies are placed
  std::vector<std::pair<Node*, size_t>> path;       // with the next of its dependencies
  const auto reach = [&](Node* node) {
    const auto [entry, is_new] = is_placed.emplace(node, false);
    require(is_new || entry->second, "a graph has no cycle");
    if (is_new) path.emplace_back(node, 0);
  };
  for (Node* end : ends) {
    for (reach(end); !path.empty();) {
      auto& [node, next] = path.back();
      if (next < node->dependencies.size()) {
        reach(node->dependencies[next++]);
        continue;
      }
      is_placed[order.emplace_back(node)] = true;
      path.pop_back();
    }
  }
  return order;
}

ExecutableGraph::ExecutableGraph(const Graph& graph) {
  std::unordered_map<const Node*, size_t> step_of;
  std::vector<size_t> last_steps;  // of each chain
  for (const Node* node : Graph::in_order(graph.nodes)) {
    Step step{node->work, chains_, {}};
    for (const Node* dependency : node->dependencies) {
      const size_t earlier = step_of.at(dependency);
      if (step.chain == chains_ && last_steps[steps_[earlier].chain] == earlier) {
        step.chain = steps_[earlier].chain;
      } else {
        step.awaited.push_back(earlier);
      }
    }
    chains_ = std::max(chains_, step.chain + 1);
    last_steps.resize(chains_);
    last_steps[step.chain] = step_of[node] = steps_.size();
    steps_.push_back(std::move(step));
  }
}

void ExecutableGraph::launch(Stream& stream) const {
  std::vector<std::shared_ptr<Stream>> chains(chains_);
  for (std::shared_ptr<Stream>& chain : chains) {
    chain = std::make_shared<Stream>(stream.device);
    chain->wait_for(stream.end());
  }
  std::vector<Point> ends;
  ends.reserve(steps_.size());
  for (const Step& step : steps_) {
    Stream& chain = *chains[step.chain];
    for (const size_t earlier : step.awaited) chain.wait_for(ends[earlier]);
    step.work(chain, true);
    ends.push_back(chain.end());
  }
  // The last first, or the order of the capture would hide a missing edge.
  std::ranges::reverse(chains);
  for (const std::shared_ptr<Stream>& chain : chains) stream.wait_for(chain->end());
}

}  // namespace isotrain::stand_in
